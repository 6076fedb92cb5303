#include "bytes.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "attempt.h"

struct bytes read_all(int fd, size_t max_bytes) {
  struct bytes content = {0};
  for (size_t room = 0;;) {
    if (content.size > max_bytes) fail("it has more than %zu bytes", max_bytes);
    if (content.size == room) {
      room = 4 * room + 65536 <= max_bytes ? 4 * room + 65536 : max_bytes + 1;
      char *data = allocate(room + 1);
      content.data = content.size > 0 ? memcpy(data, content.data, content.size) : data;
    }
    ssize_t count = read(fd, content.data + content.size, room - content.size);
    if (count < 0) fail("%s", strerror(errno));
    if (count == 0) return content;
    content.size += (size_t)count;
  }
}

bool write_all(int fd, struct bytes content) {
  for (size_t done = 0; done < content.size;) {
    ssize_t count = write(fd, content.data + done, content.size - done);
    if (count <= 0) return false;
    done += (size_t)count;
  }
  return true;
}

struct bytes bytes_of(const char *string) { return (struct bytes){(char *)string, strlen(string)}; }
