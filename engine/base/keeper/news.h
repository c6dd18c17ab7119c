// What a keeper sends on its lifeline: first that the command has started, then that it has ended,
// and then each process that it left behind and that did not exit with 0.
#pragma once

struct KeeperNews {
  int pid;         ///< Or minus the reason why the command did not start.
  int code;        ///< As a shell gives it.
  int signal;      ///< The one that it died of, or 0.
  double seconds;  ///< Since the command started.
  char name[16];
  long peak_memory;  ///< Resident bytes of the largest process that ended with the command or
                     ///< before.
};
