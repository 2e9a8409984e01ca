/* Without namespaces, System V memory and processes are named by numbers that all share. The
 * warden lets a call go on only if its number names one of the session's own. Such a number is
 * passed in a register, so it cannot change once the warden has seen it.
 *
 * The warden also bounds System V memory, which with namespaces the kernel does only for root.
 */
#include "calls.h"

#ifdef __linux__
#include <sys/shm.h>

enum { MARKED_FOR_REMOVAL = 01000, STAT_WHATEVER_MODE = 15 };
enum { MOST_SEGMENTS = 1024 }; /* a quarter of what a machine has by default */

/* The kernel knows them as private segments, so their keys mean nothing to the host. */
static struct segment { int id; key_t key; size_t size; } segments[MOST_SEGMENTS];
static size_t segment_count;

/* Whether it still exists. A removed segment's id may since have gone to one of the host's. */
static bool refresh(struct segment *segment) {
    struct shmid_ds status;
    if (shmctl(segment->id, STAT_WHATEVER_MODE, &status) != segment->id) return false;
    if (status.shm_cpid != getpid()) return false;
    if (status.shm_perm.mode & MARKED_FOR_REMOVAL) segment->key = IPC_PRIVATE;
    return true;
}

int get_segment(const Call *call, const struct trap *trap) {
    (void)trap;
    key_t key = (key_t)call->data.args[0];
    size_t size = call->data.args[1], room = warden.options->shared_memory;
    int flags = (int)call->data.args[2];
    for (size_t i = segment_count; i-- > 0;)
        if (!refresh(&segments[i])) segments[i] = segments[--segment_count];
    for (size_t i = 0; i < segment_count; i++) {
        room -= segments[i].size;
        if (key == IPC_PRIVATE || key != segments[i].key) continue;
        if (flags & IPC_CREAT && flags & IPC_EXCL) return errno = EEXIST, -1;
        return size > segments[i].size ? (errno = EINVAL, -1) : segments[i].id;
    }
    if (key != IPC_PRIVATE && !(flags & IPC_CREAT)) return errno = ENOENT, -1;
    if (size > room || segment_count == COUNT(segments)) return errno = ENOSPC, -1;
    int id = shmget(IPC_PRIVATE, size, 0600);
    if (id >= 0) segments[segment_count++] = (struct segment){id, key, size};
    return id;
}

int use_segment(const Call *call, const struct trap *trap) {
    (void)trap;
    for (size_t i = 0; i < segment_count; i++)
        if (segments[i].id == (int)call->data.args[0] && refresh(&segments[i])) return GO_ON;
    return errno = EINVAL, -1;
}

void remove_segments(void) {
    for (size_t i = 0; i < segment_count; i++)
        if (refresh(&segments[i])) shmctl(segments[i].id, IPC_RMID, NULL);
}

/* renice, ionice, taskset and chrt. Every process of the session descends from the warden. */
int schedule(const Call *call, const struct trap *trap) {
    pid_t target = (pid_t)call->data.args[trap->first];
    if (target == 0) return GO_ON;
    pid_t ancestor = parent_of(target);
    if (!ancestor && kill(target, 0) < 0 && errno == ESRCH) return -1;
    while (ancestor > 0 && ancestor != getpid()) ancestor = parent_of(ancestor);
    return ancestor > 0 ? GO_ON : (errno = EPERM, -1);
}
#endif
