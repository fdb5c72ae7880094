package mysql

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

const (
	// Well below a server's default limit of 151.
	maxConnections = 32
	// Longer than a holder's 5 seconds between checks.
	maxIdleTime = 30 * time.Second
)

// Open returns a driver with its own pool, which connects on first use:
//
//	mysql://USER:PASSWORD@HOST:3306/DATABASE?OPTION=VALUE&...
//
// The options are table, socket (a path, in place of the host), password-file,
// tls (true, skip-verify, preferred or false), and the PEM files tls-ca,
// tls-cert and tls-key. No error quotes the password.
func Open(storeURL string) (*Driver, error) {
	// url.Parse's own errors quote the URL. An @ past the host means that an
	// unescaped password ended the host early, and that its tail would be quoted.
	u, err := url.Parse(storeURL)
	if err != nil || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") || len(u.Path) < 2 {
		return nil, errors.New("write the store as mysql://USER:PASSWORD@HOST:PORT/DATABASE; in a password, write / ? # % and space as %2F %3F %23 %25 %20, or use ?password-file=PATH")
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("write the store's options as ?NAME=VALUE&NAME=VALUE")
	}
	cfg, err := configure(u, options)
	if err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	d, err := New(db, options.Get("table"))
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	db.SetConnMaxIdleTime(maxIdleTime)
	d.owned, d.server = true, "MySQL at "+cfg.Addr
	d.session.Store(sessionSafe)
	return d, nil
}

func configure(u *url.URL, options url.Values) (*mysql.Config, error) {
	for name := range options {
		switch name {
		case "table", "socket", "password-file", "tls", "tls-ca", "tls-cert", "tls-key":
		default:
			return nil, fmt.Errorf("unknown store option %q; use table, socket, password-file, tls, tls-ca, tls-cert or tls-key", name)
		}
	}
	cfg := mysql.NewConfig()
	cfg.User, cfg.DBName = u.User.Username(), u.Path[1:]
	cfg.Passwd, _ = u.User.Password()
	cfg.InterpolateParams = true
	cfg.Logger = &mysql.NopLogger{}
	// One statement sets them all. A server may ignore the handshake's charset.
	cfg.Params = map[string]string{
		"autocommit": "1", "sql_mode": strictMode,
		"character_set_client": "utf8mb4", "character_set_connection": "utf8mb4", "character_set_results": "utf8mb4",
	}
	switch {
	case options.Has("socket"):
		cfg.Net, cfg.Addr = "unix", options.Get("socket")
	case u.Hostname() == "":
		return nil, errors.New("the store has no host; write mysql://USER:PASSWORD@HOST:PORT/DATABASE, or add ?socket=PATH")
	default:
		cfg.Net, cfg.Addr = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	}
	if options.Has("password-file") {
		text, err := os.ReadFile(options.Get("password-file"))
		if err != nil {
			return nil, fmt.Errorf("password-file: %w; name a file that this user can read", err)
		}
		cfg.Passwd = strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n")
	}
	return cfg, configureTLS(cfg, options)
}

func configureTLS(cfg *mysql.Config, options url.Values) error {
	mode := options.Get("tls")
	if mode == "" && (options.Has("tls-ca") || options.Has("tls-cert")) {
		mode = "true"
	}
	switch mode {
	case "", "false":
		return nil
	case "true", "skip-verify", "preferred":
	default:
		return fmt.Errorf("tls=%s: use true, skip-verify, preferred or false", mode)
	}
	cfg.TLS = &tls.Config{InsecureSkipVerify: mode != "true"} //nolint:gosec // as the user asked
	cfg.AllowFallbackToPlaintext = mode == "preferred"
	if options.Has("tls-ca") {
		pem, err := os.ReadFile(options.Get("tls-ca"))
		if err != nil {
			return fmt.Errorf("tls-ca: %w; name a file that this user can read", err)
		}
		if cfg.TLS.RootCAs = x509.NewCertPool(); !cfg.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("tls-ca: %s holds no certificate; use a PEM file", options.Get("tls-ca"))
		}
	}
	if options.Has("tls-cert") || options.Has("tls-key") {
		pair, err := tls.LoadX509KeyPair(options.Get("tls-cert"), options.Get("tls-key"))
		if err != nil {
			return fmt.Errorf("tls-cert and tls-key: %w; give both, as PEM files", err)
		}
		cfg.TLS.Certificates = []tls.Certificate{pair}
	}
	return nil
}

func isCertificateError(err error) bool {
	_, is := errors.AsType[*tls.CertificateVerificationError](err)
	return is
}
