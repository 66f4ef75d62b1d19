// <cstdint> and <cstddef>. The types are those that NVIDIA's headers choose under NVRTC, so that both can be included.
#ifndef TALLYHO_INTEGERS
#define TALLYHO_INTEGERS

#define TALLYHO_WIDTH(bits, type)                                                  \
  typedef signed type int##bits##_t;                                               \
  typedef unsigned type uint##bits##_t;                                            \
  namespace std {                                                                  \
  using ::int##bits##_t;                                                           \
  using ::uint##bits##_t;                                                          \
  }
TALLYHO_WIDTH(8, char)
TALLYHO_WIDTH(16, short)
TALLYHO_WIDTH(32, int)
TALLYHO_WIDTH(64, long long)
#undef TALLYHO_WIDTH

typedef int64_t intptr_t, intmax_t;
typedef uint64_t uintptr_t, uintmax_t;

namespace std {
using ::intmax_t;
using ::intptr_t;
using ::ptrdiff_t;
using ::size_t;
using ::uintmax_t;
using ::uintptr_t;
}

// CUB brings these too, in another spelling, which is not worth a warning.
#pragma nv_diag_suppress 47
#ifndef INT8_MAX
#define INT8_MAX 127
#define INT16_MAX 32767
#define INT32_MAX 2147483647
#define INT64_MAX 9223372036854775807LL
#define INT8_MIN (-INT8_MAX - 1)
#define INT16_MIN (-INT16_MAX - 1)
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MIN (-INT64_MAX - 1)
#define UINT8_MAX 255
#define UINT16_MAX 65535
#define UINT32_MAX 4294967295U
#define UINT64_MAX 18446744073709551615ULL
#define SIZE_MAX UINT64_MAX
#define INT32_C(value) value
#define INT64_C(value) value##LL
#define UINT32_C(value) value##U
#define UINT64_C(value) value##ULL
#endif

#endif
