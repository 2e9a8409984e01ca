/* Two things that ordinary work needs and that no rule can grant, since rules cover whole folders:
 *
 *   /dev/shm/NAME, for process pools, where no private /dev/shm can be mounted;
 *   packed-refs and its lock, for git in a linked worktree, which lie beside hooks and config.
 *
 * Both stay denied. The few kinds of call that reach them are shown to the warden, which makes
 * those on such a name itself, in one fixed folder. It lets every other call go on to the usual
 * checks, so a path that changes after the warden has read it gains nothing.
 */
#include "keeper.h"

#ifdef __linux__
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

/* From Linux 5.9. */
struct added_fd { uint64_t id; uint32_t flags, source, target, target_flags; };
#define ADD_FD _IOW('!', 3, struct added_fd)
#define SET_FLAGS _IOW('!', 4, uint64_t) /* from Linux 6.6 */
enum { LET_IT_GO_ON = 1, WAKE_ON_SAME_CPU = 1, NOT_OURS = -2 };

struct place { char path[PATH_MAX]; const char *name; int folder; };

/* Whether the call's path starts with a detour's prefix and has no further slash. */
static bool find(const struct options *options, const struct seccomp_notif *call, int argument,
                 struct place *place) {
    struct iovec ours = {place->path, PATH_MAX};
    struct iovec theirs = {(void *)(uintptr_t)call->data.args[argument], PATH_MAX};
    ssize_t size = process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0);
    if (size <= 0 || !memchr(place->path, '\0', (size_t)size)) return false;
    for (size_t i = 0; i < options->detour_count; i++) {
        const struct detour *detour = &options->detours[i];
        size_t length = strlen(detour->prefix);
        if (strncmp(place->path, detour->prefix, length) || strchr(place->path + length, '/'))
            continue;
        place->name = strrchr(place->path, '/') + 1;
        place->folder = detour->fd;
        return true;
    }
    return false;
}

static int open_for(int listener, const struct seccomp_notif *call, int argument,
                    const struct place *place) {
    int asked = (int)call->data.args[argument + 1];
    int flags = (asked & (O_CREAT | O_EXCL | O_TRUNC)) | O_RDWR | O_NOFOLLOW | O_NONBLOCK;
    int fd = openat(place->folder, place->name, flags, call->data.args[argument + 2] & 0666);
    if (fd < 0) return -1;
    struct added_fd added = {call->id, 0, (uint32_t)fd, 0, (uint32_t)(asked & O_CLOEXEC)};
    int result = ioctl(listener, ADD_FD, &added);
    close(fd);
    return result;
}

/* The calls that a C library makes for open, unlink, link and rename, and where their paths are. */
const struct detoured_call DETOURED_CALLS[] = {
    {SYS_openat, OPENS, 1, 1},
#ifdef SYS_link
    {SYS_open, OPENS, 0, 0},     {SYS_unlink, UNLINKS, 0, 0},
    {SYS_link, LINKS, 0, 1},     {SYS_rename, RENAMES, 0, 1},
#else
    {SYS_unlinkat, UNLINKS, 1, 1}, {SYS_linkat, LINKS, 1, 3}, {SYS_renameat, RENAMES, 1, 3},
#endif
    {0},
};

static int redo(const struct options *options, int listener, const struct seccomp_notif *call) {
    const struct detoured_call *kind = DETOURED_CALLS;
    while (kind->number && kind->number != call->data.nr) kind++;
    struct place from, to;
    if (!kind->number || !find(options, call, kind->from, &from)) return NOT_OURS;
    if (kind->effect == OPENS) return open_for(listener, call, kind->from, &from);
    if (kind->effect == UNLINKS) return unlinkat(from.folder, from.name, 0);
    if (!find(options, call, kind->to, &to) || to.folder != from.folder) return NOT_OURS;
    if (kind->effect == LINKS) return linkat(from.folder, from.name, to.folder, to.name, 0);
    return renameat(from.folder, from.name, to.folder, to.name);
}

/* A caller and the warden take turns, so neither should wait for another CPU to wake. */
void tune_listener(int listener) { ioctl(listener, SET_FLAGS, (uint64_t)WAKE_ON_SAME_CPU); }

void take_detour(const struct options *options, int listener) {
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) return; /* its caller died */
    int result = redo(options, listener, &call);
    struct seccomp_notif_resp answer = {.id = call.id};
    if (result == NOT_OURS) answer.flags = LET_IT_GO_ON;
    else if (result < 0) answer.error = -errno;
    else answer.val = result;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}
#endif
