/* Namespaces: a read-only view of the machine with folders hidden, and its own network and PIDs. */
#include "keeper.h"

#ifdef __linux__
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

/* The mount API of Linux 5.12, older than Landlock but newer than many C libraries. */
enum { CALL_OPEN_TREE = 428, CALL_MOVE_MOUNT = 429, CALL_MOUNT_SETATTR = 442 };
enum { TREE_CLONE = 1, FROM_FD = 4, RECURSIVE = 0x8000, ATTR_READ_ONLY = 1, ATTR_NO_DEVICES = 4 };

static void map_to_itself(const char *path, unsigned id) {
    char line[64];
    snprintf(line, sizeof line, "%u %u 1", id, id);
    must(write_text(path, line), path);
}

static void raise_loopback(void) {
    int fd = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    must(ioctl(fd, SIOCSIFFLAGS, &loopback), "raise the loopback interface");
    close(fd);
}

/* Run by the warden. Its next child is the first process of the new PID namespace. */
void enter_namespaces(struct options *options) {
    unsigned user = geteuid(), group = getegid();
    int kinds = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC;
    must(unshare(kinds | (options->network ? 0 : CLONE_NEWNET)), "create namespaces");
    must(write_text("/proc/self/setgroups", "deny"), "/proc/self/setgroups");
    map_to_itself("/proc/self/uid_map", user);
    map_to_itself("/proc/self/gid_map", group);
    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make mounts private");
    if (!options->network) raise_loopback();
    /* Only root may set this limit on System V memory. For other users, owned.c keeps it. */
    char pages[32];
    snprintf(pages, sizeof pages, "%zu", options->shared_memory / (size_t)getpagesize());
    options->kernel_bounds_segments = write_text("/proc/sys/kernel/shmall", pages) >= 0;
}

static void restrict_mount(int fd, const char *path, int flags, uint64_t attributes) {
    uint64_t change[4] = {attributes};
    must(syscall(CALL_MOUNT_SETATTR, fd, path, flags, change, sizeof change), "restrict a mount");
}

/* A detached copy of the rule's tree, or -1 if its path has gone. */
static int copy_tree(const struct rule *rule) {
    int source = open_rule(rule);
    if (source < 0) return -1;
    int flags = AT_EMPTY_PATH | RECURSIVE;
    int tree = must(syscall(CALL_OPEN_TREE, source, "", flags | TREE_CLONE), rule->path);
    close(source);
    uint64_t attributes = rule->access == WRITE ? 0 : ATTR_READ_ONLY;
    restrict_mount(tree, "", flags, attributes | (rule->access == DEVICE ? 0 : ATTR_NO_DEVICES));
    return tree;
}

/* Inside a hidden folder, the mount point has to be made first. The parent's git may replace or
 * remove a guarded path at any moment; check_guards makes up for that before each request. */
static void attach(int tree, const struct rule *rule) {
    const char *path = rule->path;
    struct stat status;
    if (lstat(path, &status) < 0 && must(fstat(tree, &status), path) == 0 && status.st_nlink) {
        must(make_parents(path), path);
        must(S_ISDIR(status.st_mode) ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0), path);
    }
    long moved = syscall(CALL_MOVE_MOUNT, tree, "", AT_FDCWD, path, FROM_FD);
    if (rule->access != GUARD || errno != ENOENT) must(moved, path);
    close(tree);
}

static void mount_new(const char *type, const char *path, const char *settings) {
    must(make_parents(path), path);
    mkdir(path, 0755);
    must(mount(type, path, type, MS_NOSUID, settings), path);
}

static void furnish_dev(const struct options *options) {
    static const char *const links[][2] = {
        {"/proc/self/fd", "/dev/fd"},       {"/proc/self/fd/0", "/dev/stdin"},
        {"/proc/self/fd/1", "/dev/stdout"}, {"/proc/self/fd/2", "/dev/stderr"},
        {"pts/ptmx", "/dev/ptmx"},
    };
    for (size_t i = 0; i < COUNT(links); i++) must(symlink(links[i][0], links[i][1]), links[i][1]);
    mount_new("devpts", "/dev/pts", "newinstance,ptmxmode=0666,mode=0600");
    char settings[64];
    snprintf(settings, sizeof settings, "mode=1777,size=%zu", options->shared_memory);
    mount_new("tmpfs", "/dev/shm", settings);
}

/* Trees are copied first, while they can still be seen and written. */
void build_mounts(const struct options *options) {
    const struct rule *rules = options->rules;
    int *trees = calloc(options->rule_count + 1, sizeof *trees);
    must(trees ? 0 : -1, "allocate");
    for (size_t i = 0; i < options->rule_count; i++) {
        bool copied = rules[i].access != HIDE && strcmp(rules[i].path, "/");
        trees[i] = copied ? copy_tree(&rules[i]) : -1;
        if (options->tmp && !strcmp(rules[i].path, "/tmp"))
            trees[i] = copy_tree(&(struct rule){WRITE, options->tmp});
    }
    finish_becoming_user(options);
    bool all_writable = rules[0].access == WRITE; /* the first rule is the root's */
    restrict_mount(AT_FDCWD, "/", RECURSIVE, ATTR_NO_DEVICES | (all_writable ? 0 : ATTR_READ_ONLY));
    for (size_t i = 0; i < options->rule_count; i++) {
        if (trees[i] >= 0) attach(trees[i], &rules[i]);
        else if (rules[i].access == HIDE) mount_new("tmpfs", rules[i].path, "mode=0755");
        if (rules[i].access == HIDE && !strcmp(rules[i].path, "/dev")) furnish_dev(options);
    }
    /* Only now, since mount points had to be made in the covers. */
    for (size_t i = 0; i < options->rule_count; i++)
        if (rules[i].access == HIDE && trees[i] < 0)
            restrict_mount(AT_FDCWD, rules[i].path, 0, ATTR_READ_ONLY);
    int sealed = MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC;
    must(mount("proc", "/proc", "proc", (unsigned long)sealed, NULL), "/proc");
    free(trees);
}

/* A folder cannot be removed while something is mounted on it. */
void remove_tmp_mounts(const struct options *options) {
    umount2(options->tmp, MNT_DETACH);
    umount2("/tmp", MNT_DETACH);
}

bool guard_is_lost(const struct rule *rule) {
    int fd = rule->access == GUARD ? open(rule->path, O_PATH | O_NOFOLLOW) : -1;
    if (fd < 0) return false;
    struct statvfs mounted;
    bool lost = fstatvfs(fd, &mounted) == 0 && !(mounted.f_flag & ST_RDONLY);
    close(fd);
    return lost;
}

void renew_guards(const struct options *options) {
    for (size_t i = 0; i < options->rule_count; i++) {
        int tree = guard_is_lost(&options->rules[i]) ? copy_tree(&options->rules[i]) : -1;
        if (tree >= 0) attach(tree, &options->rules[i]);
    }
}
#endif
