// <limits>, for the built-in numbers. Any other type is an error, where the standard's would give zeros.
#ifndef TALLYHO_LIMITS
#define TALLYHO_LIMITS

#include <cfloat>

namespace std {

template <class T> struct numeric_limits;
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};

#define TALLYHO_VALUE(type, name, value) \
  __device__ static constexpr type name() { return value; }

#define TALLYHO_INTEGER(type)                                                                    \
  template <> struct numeric_limits<type> {                                                      \
    static constexpr bool is_specialized = true, is_integer = true, is_signed = (type)-1 < 1;    \
    static constexpr bool has_infinity = false, has_quiet_NaN = false;                           \
    static constexpr int digits = 8 * sizeof(type) - is_signed;                                  \
    TALLYHO_VALUE(type, max, (type)(~0ull >> (64 - digits)))                                     \
    TALLYHO_VALUE(type, min, (type)~max())                                                       \
    TALLYHO_VALUE(type, lowest, min())                                                           \
  };
TALLYHO_INTEGER(char)
TALLYHO_INTEGER(signed char)
TALLYHO_INTEGER(unsigned char)
TALLYHO_INTEGER(short)
TALLYHO_INTEGER(unsigned short)
TALLYHO_INTEGER(int)
TALLYHO_INTEGER(unsigned)
TALLYHO_INTEGER(long)
TALLYHO_INTEGER(unsigned long)
TALLYHO_INTEGER(long long)
TALLYHO_INTEGER(unsigned long long)

#define TALLYHO_FLOAT(type, PREFIX)                                             \
  template <> struct numeric_limits<type> {                                     \
    static constexpr bool is_specialized = true, is_integer = false;            \
    static constexpr bool is_signed = true, has_infinity = true, has_quiet_NaN = true; \
    static constexpr int digits = PREFIX##_MANT_DIG;                            \
    TALLYHO_VALUE(type, max, PREFIX##_MAX)                                      \
    TALLYHO_VALUE(type, min, PREFIX##_MIN)                                      \
    TALLYHO_VALUE(type, lowest, -PREFIX##_MAX)                                  \
    TALLYHO_VALUE(type, epsilon, PREFIX##_EPSILON)                              \
    TALLYHO_VALUE(type, infinity, __builtin_bit_cast(float, 0x7f800000))        \
    TALLYHO_VALUE(type, quiet_NaN, __builtin_bit_cast(float, 0x7fc00000))        \
  };
TALLYHO_FLOAT(float, FLT)
TALLYHO_FLOAT(double, DBL)

#undef TALLYHO_FLOAT
#undef TALLYHO_INTEGER
#undef TALLYHO_VALUE

}

#endif
