/* A fake of libedgetpu, behind the runtime's real load_delegate.
 *
 * It claims the Edge TPU operator, and outputs that operator's custom data. The file $TPU_STATE
 * selects its behavior: ok (two USB devices), single, absent, denied, segfault, abort or hang.
 * Each open of the device on port N appends a byte to $TPU_STATE-usb-1-N. As with the real device, the
 * first uploads the firmware, and each resets the port, which aborts the process that was using it.
 * The structs declare only the required part of TFLite's C interface. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PORT_COUNT = 2, PATH_SIZE = 4096 };
typedef struct { int type; const char *path; } Device;
typedef struct { int size, data[1]; } IntArray;
typedef struct { int type; char *data; IntArray *dims; char pad[16]; size_t bytes; char rest[64]; } Tensor;
typedef struct { IntArray *inputs, *outputs; void *unused[4]; const char *custom; int custom_size; } Node;
typedef struct Context Context;
typedef struct {
  void *init, *free, *prepare;
  int (*invoke)(Context *, Node *);
  void *profiling;
  int32_t builtin_code;
  const char *custom_name;
  int version;
  void *later[8];
} Registration;
typedef struct Delegate {
  void *data;
  int (*prepare)(Context *, struct Delegate *);
  void *unused[3];
  int64_t flags;
  void *later[4];
} Delegate;
struct Context {
  size_t tensor_count;
  int (*plan)(Context *, IntArray **);
  Tensor *tensors;
  void *unused[4];
  int (*node)(Context *, int, Node **, Registration **);
  int (*replace)(Context *, Registration, const IntArray *, Delegate *);
};

static const char *custom_data;
static size_t custom_data_size;
static int open_port, open_count;

static char *format_port_path(char *path, int port) {
  snprintf(path, PATH_SIZE, "%s-usb-1-%d", getenv("TPU_STATE"), port);
  return path;
}

static int get_open_count(int port) {
  char path[PATH_SIZE];
  struct stat status;
  return stat(format_port_path(path, port), &status) ? 0 : status.st_size;
}

static int has_state(const char *expected) {
  char state[16] = "";
  FILE *file = fopen(getenv("TPU_STATE"), "r");
  if (file) {
    if (fscanf(file, "%15s", state) != 1) state[0] = 0;
    fclose(file);
  }
  return strcmp(state, expected) == 0;
}

static int invoke(Context *context, Node *node) {
  if (has_state("abort") || has_state("absent") || get_open_count(open_port) != open_count) abort();
  while (has_state("hang")) pause();
  for (int index = 0; index < node->outputs->size; index++) {
    Tensor *output = &context->tensors[node->outputs->data[index]];
    if (output->bytes == custom_data_size) memcpy(output->data, custom_data, custom_data_size);
    else memset(output->data, output->type == 9 ? -128 : 0, output->bytes); /* 9 is int8 */
  }
  return 0;
}

static int prepare(Context *context, Delegate *delegate) {
  IntArray *plan;
  context->plan(context, &plan);
  for (int index = 0; index < plan->size; index++) {
    Node *node;
    Registration *registration;
    context->node(context, plan->data[index], &node, &registration);
    if (registration->custom_name && strcmp(registration->custom_name, "edgetpu-custom-op") == 0) {
      IntArray claimed = {1, {plan->data[index]}};
      Registration kernel = {.invoke = invoke, .custom_name = "fake", .version = 1};
      custom_data = node->custom;
      custom_data_size = node->custom_size;
      return context->replace(context, kernel, &claimed, delegate);
    }
  }
  return 0;
}

/* As the real library does: devices without firmware first. Returns their count. */
static int list_ports(int *ports) {
  int count = 0;
  for (int has_firmware = 0; has_firmware < 2 && !has_state("absent"); has_firmware++)
    for (int port = 1; port <= (has_state("single") ? 1 : PORT_COUNT); port++)
      if ((get_open_count(port) > 0) == has_firmware) ports[count++] = port;
  return count;
}

Device *edgetpu_list_devices(size_t *count) {
  static char paths[PORT_COUNT][PATH_SIZE];
  int ports[PORT_COUNT];
  *count = list_ports(ports);
  Device *devices = *count ? calloc(*count, sizeof(Device)) : NULL;
  for (size_t index = 0; index < *count; index++)
    devices[index] = (Device){1, format_port_path(paths[index], ports[index])}; /* 1 is USB */
  return devices;
}

void edgetpu_free_devices(Device *devices) { free(devices); }

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
  static Delegate delegate = {.prepare = prepare, .flags = 1}; /* allows dynamic tensors */
  if (has_state("segfault")) raise(SIGSEGV);
  int ports[PORT_COUNT], index = 0;
  if (count && strcmp(values[0], "usb") && sscanf(values[0], "usb:%d", &index) != 1) return NULL;
  if (index >= list_ports(ports) || has_state("denied")) return NULL;
  char path[PATH_SIZE];
  FILE *file = fopen(format_port_path(path, open_port = ports[index]), "a");
  if (!file) return NULL;
  fputc('.', file);
  fclose(file);
  open_count = get_open_count(open_port);
  return &delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {}
