package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/runsingle/runsingle/internal/config"
	"github.com/runsingle/runsingle/internal/daemon"
	"github.com/runsingle/runsingle/internal/jsonlines"
)

// How long the broker gets to confirm one batch.
const publishPatience = 30 * time.Second

type publish struct {
	Topic   string          `required:"" placeholder:"NAME" help:"The topic."`
	Delay   config.Duration `placeholder:"DURATION" help:"Deliver no sooner than this."`
	Host    string          `placeholder:"CLIENT-ID" help:"Send to this host's queue of a per-host topic."`
	Broker  brokerFlags     `embed:""`
	Message config.Value    `arg:"" optional:"" name:"json" help:"One JSON object. Default: one on each line of stdin."`
}

func (p *publish) run(in *invocation) error {
	settings, err := in.queueSettings(p.Broker)
	if err != nil {
		return err
	}
	broker, err := daemon.Source{File: settings.File, Address: p.Broker.address(), Host: p.Host, BrokerLog: in.log}.Broker(p.Topic)
	if err != nil {
		return exitError{exitConfig, err}
	}
	defer broker.Close()
	send := func(bodies ...[]byte) error {
		ctx, cancel := context.WithTimeout(context.Background(), publishPatience)
		defer cancel()
		return broker.Publish(ctx, time.Duration(p.Delay), bodies...)
	}
	if p.Message.Set {
		if err := jsonlines.Check([]byte(p.Message.Text)); err != nil {
			return exitf(exitBadData, "the message is %w", err)
		}
		return send([]byte(p.Message.Text))
	}
	sent := 0
	for batch, err := range jsonlines.Batches(os.Stdin) {
		if err != nil {
			status := exitIO
			if errors.Is(err, jsonlines.ErrBadLine) {
				status = exitBadData
			}
			return exitf(status, "%w (%d sent, none after it)", err, sent)
		}
		if err := send(batch.Objects...); err != nil {
			return fmt.Errorf("from line %d on, nothing is confirmed (%d sent before it): %w", batch.FirstLine, sent, err)
		}
		sent += len(batch.Objects)
	}
	in.log.Debug("confirmed", "messages", sent)
	return nil
}
