// Takes a worker's place in a job. Each line on its standard input, which is a socket, is a verb
// and an argument; it tries that, and answers "ok" or the name of the error.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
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

// Finds an interface's IPv4 address, listens on a free port there, and connects to that.
static int call_itself(const char *interface) {
  struct ifaddrs *it;
  if (getifaddrs(&it)) return -1;
  while (it && (strcmp(it->ifa_name, interface) || !it->ifa_addr || it->ifa_addr->sa_family != AF_INET))
    it = it->ifa_next;
  socklen_t size = sizeof(struct sockaddr_in);
  int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  if (!it || bind(server, it->ifa_addr, size) || listen(server, 1)) return -1;
  return getsockname(server, it->ifa_addr, &size) ? -1 : connect(client, it->ifa_addr, size);
}

// Makes and maps a shared file in the steps that RCCL takes.
static int map_shared(const char *folder) {
  char path[256];
  snprintf(path, sizeof path, "%s/nccl-XXXXXX", folder);
  int file = mkstemp(path);
  if (file < 0 || fallocate(file, 0, 0, 4096)) return -1;
  return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) == MAP_FAILED ? -1 : unlink(path);
}

// Raises the limit on files and sets the thread's processors, as RCCL does.
static int tune_itself(void) {
  struct rlimit files;
  cpu_set_t processors;
  if (getrlimit(RLIMIT_NOFILE, &files) || sched_getaffinity(0, sizeof processors, &processors)) return -1;
  files.rlim_cur = files.rlim_max;
  return setrlimit(RLIMIT_NOFILE, &files) ? -1 : sched_setaffinity(0, sizeof processors, &processors);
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
  if (!strcmp(verb, "call-itself")) return call_itself(argument);
  if (!strcmp(verb, "map-shared")) return map_shared(argument);
  if (!strcmp(verb, "tune-itself")) return tune_itself();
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
