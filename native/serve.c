/* The confined keeper's loop: answers the server's requests and reports commands that end. */
#include "keeper.h"

#include <sys/select.h>

extern char **environ;

enum { MAX_FDS = 3, MAX_RENEWALS = 100 };
struct descriptors { int fds[MAX_FDS]; size_t count; };

/* Exit status 0 tells the warden that the server has gone. */
static void receive(void *buffer, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got = read(SERVER_FD, (char *)buffer + done, size - done);
        if (got <= 0) _exit(0);
        done += (size_t)got;
    }
}

static void close_all(const struct descriptors *descriptors) {
    for (size_t i = 0; i < descriptors->count; i++) close(descriptors->fds[i]);
}

static void notify(int socket_fd, struct notice notice, const struct descriptors *passed) {
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof passed->fds)]; } control = {0};
    struct iovec data = {&notice, sizeof notice};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    if (passed && passed->count) {
        size_t size = passed->count * sizeof(int);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(size);
        memcpy(CMSG_DATA(&control.header), passed->fds, size);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(size);
    }
    if (sendmsg(socket_fd, &message, 0) < 0) _exit(errno == EPIPE || errno == ECONNRESET ? 0 : 1);
}

/* Returns the command's end of a new pipe, and notes both ends. */
static int add_pipe(int command_end, struct descriptors *command, struct descriptors *server) {
    int ends[2];
    if (pipe(ends) < 0) return -1;
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    server->fds[server->count++] = ends[!command_end];
    return command->fds[command->count++] = ends[command_end];
}

static _Noreturn void become_command(char **argv, const int streams[3], int failure_fd) {
#ifdef __linux__
    setsid();
#else
    setpgid(0, 0); /* see kill_descendants */
#endif
    for (int fd = 0; fd < 3; fd++) dup2(streams[fd], fd);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(argv[0], argv);
    _exit(write(failure_fd, &errno, sizeof errno) < 0 ? 126 : 127);
}

static pid_t start_command(char **argv, char **variables, const int streams[3], int failure_fd) {
    static char *none[] = {NULL};
    environ = variables; /* execvp takes PATH from it too */
#ifdef __linux__
    pid_t pid = vfork(); /* it copies no memory, and the keeper would wait for the exec anyway */
#else
    pid_t pid = fork();
#endif
    if (pid == 0) become_command(argv, streams, failure_fd);
    environ = none;
    return pid;
}

/* `strings` is argv, a NULL, then the environment. The server gets stdout, [stderr], [stdin]. */
static int spawn(char **strings, int argc, int flags, struct descriptors *server) {
    struct descriptors command = {0}, failure = {0}, report = {0};
    int streams[3];
    streams[1] = add_pipe(1, &command, server);
    streams[2] = flags & MERGE_STDERR ? streams[1] : add_pipe(1, &command, server);
    streams[0] = flags & PIPE_STDIN ? add_pipe(0, &command, server) : STDIN_FILENO;
    int failure_fd = add_pipe(1, &failure, &report);
    bool has_pipes = (streams[0] | streams[1] | streams[2] | failure_fd) >= 0;
    pid_t pid = has_pipes ? start_command(strings, strings + argc + 1, streams, failure_fd) : -1;
    int error = errno;
    close_all(&command);
    close_all(&failure);
    if (pid > 0 && read(report.fds[0], &error, sizeof error) > 0) pid = -1;
    close_all(&report);
    errno = error;
    return pid;
}

/* A negative target is a whole command: its group, and those that `timeout` and the like made. */
static int send_signal(pid_t target, int number) {
    DIR *processes = target < 0 ? opendir("/proc") : NULL;
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = atoi(entry->d_name);
        if (pid > 0 && getsid(pid) == -target && getpgid(pid) != -target) kill(pid, number);
    }
    if (processes) closedir(processes);
    return kill(target, number);
}

static int pass(int fd, struct descriptors *server) {
    if (fd >= 0) server->fds[server->count++] = fd;
    return fd;
}

static int perform(struct request request, char **strings, struct descriptors *server) {
    switch (request.operation) {
    case SPAWN: return spawn(strings, request.first, request.second, server);
    case SIGNAL: return send_signal(request.first, request.second);
    case OPEN: return pass(open_file(strings[0], request.first, request.second), server);
    case REMOVE: return remove(strings[0]);
    case STAGE: return pass(stage_file(strings[0], strings[1]), server);
    case PUBLISH: return finish_file(strings[0], strings[1], true);
    case DISCARD: return finish_file(strings[0], strings[1], false);
    case SOCKET: return pass(socket(request.first, SOCK_STREAM, 0), server);
    default: return errno = ENOSYS, -1;
    }
}

static void answer_request(void) {
    struct request request;
    receive(&request, sizeof request);
    char *text = calloc((size_t)request.size + 1, 1);
    must(text ? 0 : -1, "allocate");
    receive(text, request.size);

    size_t count = 0;
    for (size_t at = 0; at < request.size; at += strlen(text + at) + 1) count++;
    char **strings = calloc(count + 2, sizeof *strings);
    must(strings ? 0 : -1, "allocate");
    for (size_t at = 0, i = 0; at < request.size; at += strlen(text + at) + 1) {
        if (request.operation == SPAWN && i == (size_t)request.first) i++;
        strings[i++] = text + at;
    }

    struct descriptors server = {0};
    int result = perform(request, strings, &server);
    struct notice reply = {REPLY, result < 0 ? -errno : result, 0};
    notify(SERVER_FD, reply, result < 0 ? NULL : &server);
    close_all(&server);
    free(strings);
    free(text);
}

/* When a program outside replaces a guarded file, as `git config` does, its mount falls away.
 * Only the warden can put it back. */
static void check_guards(const struct options *options, int warden_fd) {
#ifdef __linux__
    for (size_t i = 0; i < options->rule_count; i++) {
        for (int tries = 0; guard_is_lost(&options->rules[i]); tries++) {
            char done;
            notify(warden_fd, (struct notice){RENEW_GUARDS, 0, 0}, NULL);
            if (read(warden_fd, &done, 1) != 1 || tries == MAX_RENEWALS) _exit(1);
        }
    }
#else
    (void)options, (void)warden_fd;
#endif
}

_Noreturn void serve(const struct options *options, int warden_fd, struct confinement confinement) {
    /* Opened in here, so that no command holds a file on one of the host's writable mounts. */
    int null = must(open("/dev/null", O_RDWR), "/dev/null");
    for (int fd = 0; fd < 3; fd++) dup2(null, fd);
    if (null > 2) close(null);
    fcntl(SERVER_FD, F_SETFD, FD_CLOEXEC);
    int abi = confinement.landlock_abi;
    struct descriptors listener = {{confinement.listener}, confinement.listener >= 0};
    if (listener.count) notify(warden_fd, (struct notice){LISTEN, abi, 0}, &listener);
    close_all(&listener);
    notify(SERVER_FD, (struct notice){READY, abi, (int)listener.count}, NULL);
    sigset_t asleep = woken_by(SIGCHLD);
    for (;;) {
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            notify(SERVER_FD, (struct notice){EXITED, pid, status}, NULL);
        fd_set asked;
        FD_ZERO(&asked);
        FD_SET(SERVER_FD, &asked);
        if (pselect(SERVER_FD + 1, &asked, NULL, NULL, NULL, &asleep) <= 0) continue;
        check_guards(options, warden_fd);
        answer_request();
    }
}
