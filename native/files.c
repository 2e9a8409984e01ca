/* File operations. They check no path: the kernel refuses what the policy forbids. */
#include "keeper.h"

enum { MAX_LINKS = 40 };

/* Replaces the last component of `path`, a buffer of PATH_MAX bytes. */
static int set_name(char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    size_t kept = slash && name[0] != '/' ? (size_t)(slash + 1 - path) : 0;
    if (kept + strlen(name) >= PATH_MAX) return errno = ENAMETOOLONG, -1;
    strcpy(path + kept, name);
    return 0;
}

/* Finds the file, perhaps absent, that writing to `path` would change, and a draft beside it. */
static int locate(const char *path, const char *draft_name, char *target, char *draft) {
    char link[PATH_MAX];
    target[0] = '\0';
    if (set_name(target, path) < 0) return -1;
    for (int depth = 0; depth < MAX_LINKS; depth++) {
        ssize_t size = readlink(target, link, sizeof link - 1);
        if (size < 0) return set_name(strcpy(draft, target), draft_name);
        link[size] = '\0';
        if (set_name(target, link) < 0) return -1;
    }
    return errno = ELOOP, -1;
}

int make_parents(const char *path) {
    char folder[PATH_MAX] = "";
    if (set_name(folder, path) < 0) return -1;
    for (char *slash = folder; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (access(folder, F_OK) < 0 && mkdir(folder, 0777) < 0 && errno != EEXIST) return -1;
        *slash = '/';
    }
    return 0;
}

/* Never waits for the other end of a FIFO. */
int open_file(const char *path, int flags, int mode) {
    return open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, mode);
}

/* A rename would replace a file whatever its mode, so ask what an ordinary write would be told. */
static int check_replaceable(const char *target, const struct stat *old) {
    if (!S_ISREG(old->st_mode)) return errno = S_ISDIR(old->st_mode) ? EISDIR : EINVAL, -1;
    if (access(target, W_OK) == 0) return 0;
    if (errno == EACCES) errno = ETXTBSY; /* the file's own mode, not the sandbox */
    return -1;
}

/* Opens an empty draft that finish_file can put in the place of `path`. */
int stage_file(const char *path, const char *draft_name) {
    char target[PATH_MAX], draft[PATH_MAX];
    if (locate(path, draft_name, target, draft) < 0) return -1;
    struct stat old;
    bool exists = stat(target, &old) == 0;
    if (!exists && errno != ENOENT) return -1;
    if ((exists ? check_replaceable(target, &old) : make_parents(target)) < 0) return -1;
    int fd = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, exists ? 0600 : 0666);
    if (fd >= 0 && exists) {
        bool same_owner = fchown(fd, old.st_uid, old.st_gid) == 0;
        fchmod(fd, old.st_mode & (same_owner ? 07777 : 0777));
    }
    return fd;
}

int finish_file(const char *path, const char *draft_name, bool publish) {
    char target[PATH_MAX], draft[PATH_MAX];
    if (locate(path, draft_name, target, draft) < 0) return -1;
    return publish ? rename(draft, target) : unlink(draft);
}
