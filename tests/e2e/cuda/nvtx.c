// A profiler of NVTX, as Nsight Systems is. It keeps each push and pop, and writes them to nvtx.PID as its process exits.

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char* kept;
static size_t length;
static FILE* notes;

static int push(const char* name) { return fprintf(notes, "push %s\n", name); }

static int pop(void) { return fprintf(notes, "pop\n"); }

static void save(void) {
  char name[32];
  snprintf(name, sizeof name, "nvtx.%d", getpid());
  fclose(notes);
  FILE* file = fopen(name, "w");
  fwrite(kept, 1, length, file);
  fclose(file);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableCallbacks* callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable functions;
  unsigned count;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count)) return 0;
  notes = open_memstream(&kept, &length);
  *functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
  *functions[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
  return atexit(save) == 0;
}
