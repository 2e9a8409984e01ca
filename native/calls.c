/* The system calls that the warden answers, where no kernel rule can tell good from bad.
 *
 * A seccomp filter, made from TRAPS, holds such a call and shows it to the warden. Meanwhile the
 * caller's other threads run on, and can change its memory and swap its descriptors. So an answer
 * takes one of two forms:
 *
 *   The warden acts itself, on its own copy of the arguments and on its own descriptors.
 *   It says GO_ON, but only if the call is harmless whatever memory and descriptors then hold.
 */
#include "calls.h"

#ifdef __linux__
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

/* From Linux 5.9. */
struct added_fd { uint64_t id; uint32_t flags, source, target, target_flags; };
#define ADD_FD _IOW('!', 3, struct added_fd)
#define SET_FLAGS _IOW('!', 4, uint64_t) /* from Linux 6.6 */
enum { LET_IT_GO_ON = 1, WAKE_ON_SAME_CPU = 1, AT_GIVEN_NUMBER = 1, CALL_FACCESSAT2 = 439 };

struct warden warden;
static Call waiting[MOST_HELD];
static size_t waiting_count;

/* Sorts a bind or a connect by its address. */
static int use_address(const Call *call, const struct trap *trap) {
    struct sockaddr_storage storage[2] = {{0}}; /* the spare zeros end any path */
    struct sockaddr *address = (struct sockaddr *)storage;
    socklen_t size = (socklen_t)call->data.args[2];
    if (size > sizeof *storage || read_argument(call, 1, address, size) != size)
        address->sa_family = AF_UNSPEC;
    bool binds = trap->number == SYS_bind;
    if (address->sa_family == AF_UNIX && warden.services & UNIX_SOCKETS)
        return binds ? unix_bind(call, address, size) : unix_connect(call, address, size);
    /* The descriptor may yet turn out to be a TCP socket, which must not slip through. */
    bool too_short_for_tcp = size < sizeof(struct sockaddr_in);
    if (!(warden.services & LOCALHOST) || too_short_for_tcp) return GO_ON;
    if (address->sa_family == AF_INET || address->sa_family == AF_INET6) {
        if (!names_datagram_socket(call))
            return binds ? tcp_bind(call, address, size) : tcp_connect(call, address, size);
        return binds ? udp_bind(call, address, size) : (errno = ENETUNREACH, -1);
    }
    bool landlock_refuses_tcp = !(warden.services & UNIX_SOCKETS); /* its ABI is 9 or later */
    return landlock_refuses_tcp ? GO_ON : (errno = EACCES, -1);
}

static int make_ip_socket(const Call *call, const struct trap *trap) {
    (void)trap;
    int type = (int)call->data.args[1] & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (type == SOCK_DGRAM) return udp_socket(call);
    return type == SOCK_STREAM ? tcp_socket(call) : (errno = EACCES, -1);
}

#define ALWAYS 0, 0, 0
#define IS(argument, value) argument, UINT32_MAX, value
#define HAS(argument, bits) argument, bits, bits
#define LACKS(argument, bits) argument, bits, 0
const struct trap TRAPS[] = {
    /* These flags are the mark of shm_open, sem_open, tmpfile and git's lock files. */
    {DETOURS, SYS_openat, detour_open, 1, 0, HAS(2, O_RDWR | O_EXCL)},
    {DETOURS, SYS_openat, detour_open, 1, 0, HAS(2, O_RDWR | O_NOFOLLOW)},
#ifdef SYS_open /* x86-64 has the older calls, and its C libraries prefer them */
    {DETOURS, SYS_open, detour_open, 0, 0, HAS(1, O_RDWR | O_EXCL)},
    {DETOURS, SYS_open, detour_open, 0, 0, HAS(1, O_RDWR | O_NOFOLLOW)},
    {DETOURS, SYS_unlink, detour_unlink, 0, 0, ALWAYS},
    {DETOURS, SYS_link, detour_link, 0, 1, ALWAYS},
    {DETOURS, SYS_rename, detour_rename, 0, 1, ALWAYS},
    {ABSENT_TO_ACCESS, SYS_access, look_absent, 0, 0, LACKS(1, W_OK | X_OK)},
    {ABSENT_TO_ALL, SYS_open, look_absent, 0, 0, LACKS(1, O_WRONLY | O_RDWR | O_DIRECTORY)},
    {ABSENT_TO_ALL, SYS_stat, look_absent, 0, 0, ALWAYS},
#else
    {DETOURS, SYS_unlinkat, detour_unlink, 1, 0, ALWAYS},
    {DETOURS, SYS_linkat, detour_link, 1, 3, ALWAYS},
    {DETOURS, SYS_renameat, detour_rename, 1, 3, ALWAYS},
#endif
    {ABSENT_TO_ACCESS, SYS_faccessat, look_absent, 1, 0, LACKS(2, W_OK | X_OK)},
    {ABSENT_TO_ACCESS, CALL_FACCESSAT2, look_absent, 1, 0, LACKS(2, W_OK | X_OK)},
    {ABSENT_TO_ALL, SYS_openat, look_absent, 1, 0, LACKS(2, O_WRONLY | O_RDWR | O_DIRECTORY)},
    {ABSENT_TO_ALL, SYS_newfstatat, look_absent, 1, 0, LACKS(3, AT_EMPTY_PATH)},
    {ABSENT_TO_ALL, SYS_statx, look_absent, 1, 0, LACKS(2, AT_EMPTY_PATH)},

    {LOCALHOST, SYS_socket, make_ip_socket, 0, 0, IS(0, AF_INET)},
    {LOCALHOST, SYS_socket, make_ip_socket, 0, 0, IS(0, AF_INET6)},
    {LOCALHOST, SYS_listen, tcp_listen, 0, 0, ALWAYS},
    {LOCALHOST, SYS_setsockopt, udp_set_v6_only, 0, 0, IS(2, IPV6_V6ONLY)},
    {UNIX_SOCKETS, SYS_socket, unix_socket, 0, 0, IS(0, AF_UNIX)},
    {LOCALHOST | UNIX_SOCKETS, SYS_bind, use_address, 0, 0, ALWAYS},
    {LOCALHOST | UNIX_SOCKETS, SYS_connect, use_address, 0, 0, ALWAYS},

    {SEGMENTS, SYS_shmget, get_segment, 0, 0, ALWAYS},
    {SEGMENTS, SYS_shmat, use_segment, 0, 0, ALWAYS},
    {SEGMENTS, SYS_shmctl, use_segment, 0, 0, ALWAYS},
    {SCHEDULING, SYS_setpriority, schedule, 1, 0, ALWAYS},
    {SCHEDULING, SYS_ioprio_set, schedule, 1, 0, ALWAYS},
    {SCHEDULING, SYS_sched_setaffinity, schedule, 0, 0, ALWAYS},
    {SCHEDULING, SYS_sched_setattr, schedule, 0, 0, ALWAYS},
    {SCHEDULING, SYS_sched_setparam, schedule, 0, 0, ALWAYS},
    {SCHEDULING, SYS_sched_setscheduler, schedule, 0, 0, ALWAYS},
    {0},
};

/* Older Dockers refuse the call. Yama's level 2 asks for a capability, which the warden has only
 * over its own namespaces, and level 3 allows nobody. */
bool may_read_memory(const struct options *options) {
    char yama[8];
    read_start(options->proc_fd, "sys/kernel/yama/ptrace_scope", yama, sizeof yama);
    if (atoi(yama) >= (options->namespaces ? 3 : 2)) return false;
    struct iovec own = {yama, 1};
    return process_vm_readv(getpid(), &own, 1, &own, 1, 0) == 1;
}

/* The warden does only what this kernel's namespaces and Landlock cannot. */
int services_for(const struct options *options, int landlock_abi) {
    if (!options->landlock || !options->memory_is_readable) return 0;
    int services = options->detour_count ? DETOURS : 0;
    if (landlock_abi < 9) services |= UNIX_SOCKETS;
    if (!options->kernel_bounds_segments) services |= SEGMENTS;
    if (options->namespaces) return services;
    if (!options->network) services |= LOCALHOST;
    if (options->absent_to_all) services |= ABSENT_TO_ALL;
    return services | ABSENT_TO_ACCESS | SCHEDULING;
}

/* Whatever its manual says, the call gives the bytes before an unmapped page. Paths rely on it. */
ssize_t read_argument(const Call *call, int argument, void *buffer, size_t size) {
    struct iovec ours = {buffer, size};
    struct iovec theirs = {(void *)(uintptr_t)call->data.args[argument], size};
    return process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0);
}

/* A handle that can neither read nor write. A relative path starts in the caller's folder. */
int open_as_caller(const Call *call, const char *path) {
    char relative[PATH_MAX + 32];
    snprintf(relative, sizeof relative, "%u/cwd/%s", call->pid, path);
    return openat(warden.options->proc_fd, path[0] == '/' ? path : relative, O_PATH);
}

/* The number after `label` in one of the caller's files in /proc, or -1. */
long caller_fact(const Call *call, const char *file, const char *label, int base) {
    char text[512];
    snprintf(text, sizeof text, "%u/%s", call->pid, file);
    read_start(warden.options->proc_fd, text, text, sizeof text);
    const char *found = strstr(text, label);
    return found ? strtol(found + strlen(label), NULL, base) : -1;
}

/* Puts a copy of `fd` among the caller's descriptors, at any free number if `as_number` is -1. */
int give(const Call *call, int fd, int as_number, bool close_on_exec) {
    struct added_fd added = {call->id, 0, (uint32_t)fd, 0, close_on_exec ? O_CLOEXEC : 0};
    if (as_number >= 0) added.flags = AT_GIVEN_NUMBER, added.target = (uint32_t)as_number;
    return ioctl(warden.listener, ADD_FD, &added);
}

/* Gives `fd` away, as the answer to a call of `socket`. */
int give_new_socket(const Call *call, int fd) {
    if (fd < 0) return -1;
    int type = (int)call->data.args[1];
    fcntl(fd, F_SETFL, type & SOCK_NONBLOCK);
    return closing(fd, give(call, fd, -1, type & SOCK_CLOEXEC));
}

/* O_NONBLOCK and O_CLOEXEC of the descriptor that the call names, or -1. */
int flags_of_socket(const Call *call) {
    char file[32];
    snprintf(file, sizeof file, "fdinfo/%d", (int)call->data.args[0]);
    long flags = caller_fact(call, file, "flags:", 8);
    return flags < 0 ? (errno = EBADF, -1) : (int)flags & (O_NONBLOCK | O_CLOEXEC);
}

/* Puts `fd` in the place of that descriptor. */
int replace_socket(const Call *call, int fd, int flags) {
    fcntl(fd, F_SETFL, flags & O_NONBLOCK);
    return give(call, fd, (int)call->data.args[0], flags & O_CLOEXEC) < 0 ? -1 : 0;
}

static int decide(const Call *call) {
    for (const struct trap *trap = TRAPS; trap->services; trap++) {
        if (!(trap->services & warden.services) || trap->number != call->data.nr) continue;
        if ((call->data.args[trap->argument] & trap->mask) == trap->value)
            return trap->answer(call, trap);
    }
    return errno = ENOSYS, -1;
}

static void answer(Call call) {
    int result = decide(&call);
    if (result == ASK_AGAIN_LATER && waiting_count < COUNT(waiting)) {
        waiting[waiting_count++] = call;
        return;
    }
    struct seccomp_notif_resp response = {.id = call.id};
    if (result == GO_ON) response.flags = LET_IT_GO_ON;
    else if (result < 0) response.error = result == ASK_AGAIN_LATER ? -EAGAIN : -errno;
    else response.val = result;
    ioctl(warden.listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

void start_answering(const struct options *options, int listener, int landlock_abi) {
    size_t share = (size_t)sysconf(_SC_OPEN_MAX) / 3;
    warden = (struct warden){options, listener, landlock_abi, services_for(options, landlock_abi),
                             share < MOST_HELD ? share : MOST_HELD};
    /* A caller and the warden take turns, so neither should wait for another CPU to wake. */
    ioctl(listener, SET_FLAGS, (uint64_t)WAKE_ON_SAME_CPU);
}

void answer_next_call(void) {
    Call call = {0};
    if (ioctl(warden.listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) answer(call);
}

/* The warden never waits on behalf of one caller. Returns whether to come back soon. */
bool answer_waiting_calls(void) {
    size_t count = waiting_count;
    waiting_count = 0;
    for (size_t i = 0; i < count; i++)
        if (ioctl(warden.listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &waiting[i].id) == 0)
            answer(waiting[i]);
    return tend_handshakes() || waiting_count;
}
#endif
