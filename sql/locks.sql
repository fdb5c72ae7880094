CREATE TABLE IF NOT EXISTS `locks` (
  task_name varchar(255) CHARACTER SET utf8mb4
    /*M!100202 COLLATE utf8mb4_nopad_bin */ /*!80017 COLLATE utf8mb4_0900_bin */ NOT NULL,
  lock_timestamp bigint NOT NULL,
  timeout bigint NOT NULL,
  lock_holder varchar(255) CHARACTER SET utf8mb4,
  PRIMARY KEY (task_name)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC;
