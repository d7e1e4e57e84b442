// Takes a worker's place in a job. Each line on its standard input, which is a socket, is a verb
// and an argument; it tries that, and answers "ok" or the name of the error.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

// Listens on, or connects to, the abstract socket with this name.
static int abstract_socket(const char *name, int listens) {
  struct sockaddr_un address = {AF_UNIX};
  strncpy(address.sun_path + 1, name, sizeof address.sun_path - 2);
  int file = socket(AF_UNIX, SOCK_STREAM, 0);
  if (!listens) return connect(file, (struct sockaddr *)&address, sizeof address);
  return bind(file, (struct sockaddr *)&address, sizeof address) ? -1 : listen(file, 8);
}

static int is_unprivileged(void) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct sets[2];
  struct rlimit core;
  return !syscall(SYS_capget, &header, sets) && !sets[0].permitted && !sets[1].permitted &&
         prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 && !getrlimit(RLIMIT_CORE, &core) &&
         !core.rlim_max;
}

static int start_process(void) {
  pid_t child = fork();
  if (!child) _exit(0);
  return child;
}

static int attempt(const char *verb, const char *argument) {
  errno = EINVAL;
  if (!strcmp(verb, "read")) return open(argument, O_RDONLY);
  if (!strcmp(verb, "write")) return open(argument, O_WRONLY | O_CREAT, 0666);
  if (!strcmp(verb, "chmod")) return chmod(argument, 0666);
  if (!strcmp(verb, "signal")) return kill(atoi(argument), 0);
  if (!strcmp(verb, "listen")) return abstract_socket(argument, 1);
  if (!strcmp(verb, "connect")) return abstract_socket(argument, 0);
  if (!strcmp(verb, "make-segment")) return shmget(atoi(argument), 4096, IPC_CREAT | 0666);
  if (!strcmp(verb, "find-segment")) return shmget(atoi(argument), 0, 0);
  if (!strcmp(verb, "fork")) return start_process();
  if (!strcmp(verb, "unshare")) return unshare(CLONE_FILES);
  if (!strcmp(verb, "unprivileged")) return is_unprivileged() ? 0 : -1;
  if (!strcmp(verb, "not-root")) return getuid() && geteuid() ? 0 : -1;
  if (!strcmp(verb, "abort")) abort();
  return -1;
}

int main(void) {
  for (char line[4096]; fgets(line, sizeof line, stdin);) {
    const char *verb = strtok(line, " \n"), *argument = strtok(NULL, "\n");
    if (!strcmp(verb, "id")) dprintf(0, "%d\n", getpid());
    else dprintf(0, "%s\n", attempt(verb, argument) < 0 ? strerrorname_np(errno) : "ok");
  }
  // Like a worker that ignores its agent, it never leaves by itself.
  for (;;) pause();
}
