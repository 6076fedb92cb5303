/* locker FOLDER
 *
 * Five times a second, takes each lease and lock that it can get on the files in and below FOLDER. It gives none
 * back until the file is deleted. */
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stddef.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_FILES = 256 };

static struct {
  int fd;
  dev_t device;
  ino_t inode;
} files[MOST_FILES];
static size_t count;

static int open_if_new(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)place;
  if (kind != FTW_F || count == MOST_FILES) return 0;
  for (size_t i = 0; i < count; i++)
    if (files[i].device == status->st_dev && files[i].inode == status->st_ino) return 0;
  files[count].device = status->st_dev;
  files[count].inode = status->st_ino;
  if ((files[count].fd = open(path, O_RDONLY | O_NONBLOCK)) >= 0) count++;
  return 0;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  signal(SIGIO, SIG_IGN);
  for (;; usleep(200000)) {
    nftw(argv[1], open_if_new, 8, 0);
    for (size_t i = count; i-- > 0;) {
      struct stat status;
      int fd = files[i].fd;
      if (fstat(fd, &status) != 0 || status.st_nlink == 0) {
        close(fd);
        files[i] = files[--count];
        continue;
      }
      fcntl(fd, F_SETLEASE, F_RDLCK);
      fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
      flock(fd, LOCK_EX | LOCK_NB);
    }
  }
}
