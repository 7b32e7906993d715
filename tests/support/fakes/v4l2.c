/* A fake V4L2 driver for LD_PRELOAD, beneath FFmpeg's real input device.
 *
 * It is the webcam /dev/video987, which captures solid red at 64x48 and 30 FPS. It offers YUYV,
 * and also MJPEG if $WEBCAM_JPEG names the image to deliver. The file $WEBCAM_STATE selects its
 * behavior: ok, stalled or unplugged. Its buffers are really mapped, so use after close crashes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { WIDTH = 64, HEIGHT = 48, BUFFER_BYTES = 1 << 16, BUFFER_COUNT = 8, FRAME_US = 33333 };

static int device_fd = -1, is_nonblocking, is_queued[BUFFER_COUNT];
static unsigned pixel_format;
static long next_frame_us;

static int has_state(const char *expected) {
  char state[16] = "";
  FILE *file = fopen(getenv("WEBCAM_STATE"), "r");
  if (file) {
    if (fscanf(file, "%15s", state) != 1) state[0] = 0;
    fclose(file);
  }
  return strcmp(state, expected) == 0;
}

static int fail_with(int code) {
  errno = code;
  return -1;
}

static long get_time_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int open64(const char *path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  int mode = va_arg(arguments, int);
  va_end(arguments);
  if (strcmp(path, "/dev/video987")) return openat(AT_FDCWD, path, flags, mode);
  if (has_state("unplugged")) return fail_with(ENOENT);
  if (device_fd >= 0) return fail_with(EBUSY);
  is_nonblocking = flags & O_NONBLOCK;
  memset(is_queued, 0, sizeof is_queued);
  device_fd = memfd_create("webcam", MFD_CLOEXEC);
  return ftruncate(device_fd, BUFFER_COUNT * BUFFER_BYTES) ? -1 : device_fd;
}

int close(int fd) {
  if (fd == device_fd) device_fd = -1;
  return ((int (*)(int))dlsym(RTLD_NEXT, "close"))(fd);
}

static size_t render_frame(unsigned char *data) {
  if (pixel_format == V4L2_PIX_FMT_MJPEG) {
    FILE *file = fopen(getenv("WEBCAM_JPEG"), "r");
    size_t size = fread(data, 1, BUFFER_BYTES, file);
    fclose(file);
    return size;
  }
  for (int offset = 0; offset < 2 * WIDTH * HEIGHT; offset += 4)
    memcpy(data + offset, "\x51\x5a\x51\xf0", 4);
  return 2 * WIDTH * HEIGHT;
}

static int dequeue_buffer(struct v4l2_buffer *buffer) {
  while (has_state("stalled") || get_time_us() < next_frame_us) {
    if (is_nonblocking) return fail_with(EAGAIN);
    usleep(2000);
  }
  for (buffer->index = 0; !is_queued[buffer->index];)
    if (++buffer->index == BUFFER_COUNT) return fail_with(EINVAL);
  is_queued[buffer->index] = 0;
  static unsigned char data[BUFFER_BYTES];
  buffer->bytesused = pwrite(device_fd, data, render_frame(data), buffer->index * BUFFER_BYTES);
  long now_us = get_time_us();
  buffer->timestamp = (struct timeval){now_us / 1000000, now_us % 1000000};
  next_frame_us = now_us + FRAME_US;
  return 0;
}

int ioctl(int fd, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void *argument = va_arg(arguments, void *);
  va_end(arguments);
  if (fd != device_fd)
    return ((int (*)(int, unsigned long, ...))dlsym(RTLD_NEXT, "ioctl"))(fd, request, argument);
  if (has_state("unplugged")) return fail_with(ENODEV);
  struct v4l2_buffer *buffer = argument;
  struct v4l2_pix_format *format = &((struct v4l2_format *)argument)->fmt.pix;
  switch ((unsigned)request) {
    case VIDIOC_QUERYCAP:
      ((struct v4l2_capability *)argument)->capabilities =
          V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
      return 0;
    case VIDIOC_G_INPUT:
      *(int *)argument = 0;
      return 0;
    case VIDIOC_G_FMT:
    case VIDIOC_S_FMT: /* a driver substitutes a format that it has */
      if (format->pixelformat != V4L2_PIX_FMT_MJPEG || !getenv("WEBCAM_JPEG"))
        format->pixelformat = V4L2_PIX_FMT_YUYV;
      pixel_format = format->pixelformat;
      format->width = WIDTH, format->height = HEIGHT, format->field = V4L2_FIELD_NONE;
      return 0;
    case VIDIOC_G_PARM:
      ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe = (struct v4l2_fract){1, 30};
      return 0;
    case VIDIOC_REQBUFS:
      ((struct v4l2_requestbuffers *)argument)->count = BUFFER_COUNT;
      return 0;
    case VIDIOC_QUERYBUF:
      buffer->length = BUFFER_BYTES, buffer->m.offset = buffer->index * BUFFER_BYTES;
      return 0;
    case VIDIOC_QBUF:
      is_queued[buffer->index] = 1;
      return 0;
    case VIDIOC_DQBUF:
      return dequeue_buffer(buffer);
    case VIDIOC_ENUMINPUT:
    case VIDIOC_STREAMON:
    case VIDIOC_STREAMOFF:
      return 0;
    default:
      return fail_with(ENOTTY);
  }
}
