//! What the compiler of kernels is given.

/// A file of CUDA C++, which the host compiles with NVRTC. One that another `#include`s by its name is a header.
///
/// Every source can also include `<cstdint>`, `<limits>`, `<cfloat>`, `<cmath>` and `<cuda_fp16.h>`, and NVIDIA's headers,
/// such as CUB, where those are installed.
///
/// ```
/// use tallyho_sdk::CudaSource;
///
/// const SCALE: CudaSource = CudaSource::new(
///     "scale.cu",
///     "template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by; }",
/// )
/// .with_instances(&["scale<float>", "scale<double>"]);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct CudaSource {
    pub(crate) name: &'static str,
    pub(crate) text: &'static str,
    pub(crate) instances: &'static [&'static str],
}

impl CudaSource {
    /// `name` is for `#include` and the compiler's messages, and `text` usually comes from `include_str!`.
    pub const fn new(name: &'static str, text: &'static str) -> Self {
        Self { name, text, instances: &[] }
    }

    /// Names the kernels that are not `extern "C"`, such as instances of templates. They are launched by these names, which may
    /// use [`Define`]s.
    pub const fn with_instances(self, instances: &'static [&'static str]) -> Self {
        Self { instances, ..self }
    }
}

/// A macro for the workload's CUDA sources, from [`Workload::cuda_defines`](crate::Workload::cuda_defines).
///
/// ```
/// use tallyho_sdk::Define;
///
/// let defines = [Define::new("K", 10), Define::new("GAIN", 2f32), Define::new("REAL", "double")];
/// assert_eq!(defines.map(|define| define.to_string()), ["K=10", "GAIN=2.0f", "REAL=double"]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Define {
    pub(crate) name: &'static str,
    pub(crate) value: String,
}

impl Define {
    /// As `#define name value`.
    pub fn new(name: &'static str, value: impl Constant) -> Self {
        Self { name, value: value.spell() }
    }
}

impl std::fmt::Display for Define {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.name, self.value)
    }
}

/// What a [`Define`] can stand for: a number, a `bool`, or words such as the name of a type.
pub trait Constant {
    /// As C++. The host refuses anything but letters, digits, spaces and `_.+-`.
    fn spell(&self) -> String;
}

macro_rules! constants {
    (plain: $($plain:ty),*; floats: $($float:ty => $suffix:literal),*) => {
        $(impl Constant for $plain {
            fn spell(&self) -> String {
                self.to_string()
            }
        })*
        $(/// One that is not finite needs `<cmath>`.
        impl Constant for $float {
            fn spell(&self) -> String {
                match *self {
                    value if value.is_finite() => format!("{value:?}{}", $suffix),
                    value if value.is_nan() => "NAN".into(),
                    value => if value > 0.0 { "INFINITY" } else { "-INFINITY" }.into(),
                }
            }
        })*
    };
}

constants!(plain: bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, &str, String; floats: f32 => "f", f64 => "");
