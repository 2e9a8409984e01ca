/* The keeper confines itself once, then runs one session's commands and opens its files.
 *
 *   server --socket--> warden (unconfined) --fork--> keeper --spawn--> commands
 *
 * The server starts this program with a list of rules and one end of a socket. main.c forks. The
 * child, the keeper, gives up all that the rules do not grant, in three layers that it cannot undo:
 * mounts.c, where namespaces are allowed, then landlock.c and seccomp.c. Then it does what the
 * server asks (serve.c, files.c). It checks nothing itself: commands inherit its confinement, and
 * the kernel refuses what the rules forbid.
 *
 * The parent, the warden, stays outside (warden.c). When the keeper or the server ends, it kills
 * what is left. It also stands in for what this kernel cannot enforce, by answering a few kinds of
 * system call on the commands' behalf (calls.c). Since it is unconfined and handles what commands
 * pass, that is the code to read most closely.
 *
 * sandbox/keeper.py is the other end of the socket, and mirrors the enums below.
 */
#ifndef KEEPER_H
#define KEEPER_H

#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { SERVER_FD = 3 };

/* A request is this header, then `size` bytes of NUL-terminated strings. */
enum operation { SPAWN, SIGNAL, OPEN, REMOVE, STAGE, PUBLISH, DISCARD, SOCKET };
struct request { int32_t operation, first, second; uint32_t size; };
enum { PIPE_STDIN = 1, MERGE_STDERR = 2 };

/* Each request gets one REPLY, in order; a negative value is an errno. */
enum notice_kind { READY = 1, REPLY, EXITED, /* to the warden: */ RENEW_GUARDS, LISTEN };
struct notice { int32_t kind, value, status; };

/* HIDE covers a folder with an empty one; GUARD is READ that is renewed if its mount is lost. */
enum access { HIDE, READ, GUARD, WRITE, DEVICE };
struct rule { enum access access; const char *path; };

/* The warden keeps files whose path starts with `prefix` in `folder`: see detours.c. */
struct detour { const char *prefix, *folder; int fd; };

struct options {
    struct rule *rules; /* parents before their children */
    size_t rule_count;
    const char *cwd;
    const char *scratch; /* removed if the server dies */
    int scratch_fd;
    struct detour detours[2];
    size_t detour_count;
    const char *tmp; /* mounted on /tmp */
    int proc_fd;     /* the host's /proc, which the keeper's mounts cover */
    int *ports;      /* of the host's loopback, which commands may reach */
    size_t port_count;
    int proxy_port;       /* the same, but only of 127.0.0.1 */
    size_t shared_memory; /* the most bytes of it */
    long open_files;
    uid_t user; /* if not 0, root becomes this user */
    gid_t group;
    bool absent_to_all; /* see detours.c */
    bool memory_is_readable; /* the commands', to the warden */
    bool kernel_bounds_segments; /* of System V memory, to `shared_memory` */
    bool namespaces, landlock, seccomp, network;
    bool wrapped; /* already started by a warden, through `wrapper` */
    char **wrapper;
};

/* What confinement came to. */
struct confinement { int landlock_abi, listener; };

/* main.c */
int must(long result, const char *what);
int closing(int fd, int result);
void read_start(int folder, const char *path, char *text, size_t size);
int write_text(const char *path, const char *text);
void close_wardens_folders(const struct options *options);
sigset_t woken_by(int number);

/* warden.c */
void become_warden(void);
_Noreturn void watch(const struct options *options, pid_t keeper, int keeper_fd);

/* serve.c */
_Noreturn void serve(const struct options *options, int warden_fd, struct confinement confinement);

/* files.c: each returns as a system call does. */
int make_parents(const char *path);
int open_file(const char *path, int flags, int mode);
int stage_file(const char *path, const char *draft_name);
int finish_file(const char *path, const char *draft_name, bool publish);

#ifdef __linux__
/* mounts.c */
void enter_namespaces(struct options *options);
void build_mounts(const struct options *options);
void remove_tmp_mounts(const struct options *options);
bool guard_is_lost(const struct rule *rule);
void renew_guards(const struct options *options);

/* landlock.c */
int open_rule(const struct rule *rule);
int apply_landlock(const struct options *options);

/* privileges.c */
void start_becoming_user(const struct options *options);
void finish_becoming_user(const struct options *options);
void drop_privileges(void);
void be_first_to_die(void);

/* seccomp.c */
int apply_seccomp(const struct options *options, int landlock_abi);

/* calls.c */
bool may_read_memory(const struct options *options);
void start_answering(const struct options *options, int listener, int landlock_abi);
void answer_next_call(void);
bool answer_waiting_calls(void);

/* owned.c */
void remove_segments(void);

/* warden.c */
pid_t parent_of(pid_t pid);
#endif

#endif
