/* Makes one system call by its name, for the tests of the watch. It prints the error, if there is one. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static char how[32], path[4096];

#define IS(name) (strcmp(how, name) == 0)

static long scribble(long fd) { return fd < 0 ? fd : write(fd, "x", 1); }

static long attempt(void) {
    int notes = open("../notes", O_PATH);
    char bytes[128] = {0};
    if (IS("unlink")) return unlink(path);
    if (IS("unlinkat")) return unlinkat(notes, path, 0);
    if (IS("creat")) return creat(path, 0600);
    if (IS("open")) return scribble(open(path, O_RDWR));
    if (IS("openat")) return openat(notes, path, O_WRONLY | O_APPEND | O_TRUNC);
    if (IS("append")) return scribble(open(path, O_WRONLY | O_APPEND));
    if (IS("truncate")) return truncate(path, 1);
    if (IS("ftruncate")) return ftruncate(open(path, O_WRONLY | O_APPEND), 0);
    if (IS("punch")) return fallocate(open(path, O_WRONLY | O_APPEND), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 3);
    if (IS("rename")) return scribble(creat("../notes/new", 0600)), rename("../notes/new", path);
    if (IS("renameat")) return scribble(creat("../notes/new", 0600)), renameat(notes, "new", notes, path);
    if (IS("reopen")) return sprintf(bytes, "/proc/self/fd/%d", open(path, O_RDONLY)), creat(bytes, 0600);
    if (IS("rmdir")) return rmdir(path);
    if (IS("null")) return syscall(SYS_unlinkat, AT_FDCWD, 8, 0);
    if (IS("openat2")) return syscall(437, AT_FDCWD, path, bytes, 24);
    if (IS("io_uring")) return syscall(425, 1, bytes);
#ifdef __x86_64__
    if (IS("i386")) {
        long result;
        __asm__ volatile("int $0x80" : "=a"(result) : "a"(10), "b"(path) : "memory");
        return errno = -result, result;
    }
#endif
    return errno = EDOM, -1;
}

static void *run(void *unused) {
    if (attempt() < 0) puts(strerror(errno));
    return unused;
}

int main(int count, char **words) {
    pthread_t thread;
    strncpy(how, words[1], sizeof how - 1);
    strncpy(path, words[count - 1], sizeof path - 1);
    return pthread_create(&thread, NULL, run, NULL) || pthread_join(thread, NULL);
}
