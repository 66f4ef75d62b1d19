//! The driver's error codes, and errors that say more than a code can.

macro_rules! codes {
    ($($name:ident = $number:literal, $meaning:literal;)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code { $($name = $number),* }

        /// The name and the meaning of a status, each ending in NUL.
        pub fn words(status: u32) -> Option<(&'static str, &'static str)> {
            match status {
                0 => Some(("CUDA_SUCCESS\0", "no error\0")),
                $($number => Some((concat!("CUDA_ERROR_", stringify!($name), "\0"), concat!($meaning, "\0"))),)*
                _ => None,
            }
        }
    };
}

codes! {
    INVALID_VALUE = 1, "invalid argument";
    OUT_OF_MEMORY = 2, "out of memory";
    NOT_INITIALIZED = 3, "the driver was not started";
    DEVICE_UNAVAILABLE = 46, "the device is busy or unavailable";
    NO_DEVICE = 100, "no device was found";
    INVALID_DEVICE = 101, "invalid device ordinal";
    INVALID_IMAGE = 200, "the code is damaged";
    INVALID_CONTEXT = 201, "no context is current";
    NO_BINARY_FOR_GPU = 209, "no code for this device";
    ECC_UNCORRECTABLE = 214, "uncorrectable ECC error";
    INVALID_PTX = 218, "the PTX cannot be compiled";
    UNSUPPORTED_PTX_VERSION = 222, "the PTX is from a newer compiler";
    INVALID_HANDLE = 400, "invalid handle";
    NOT_FOUND = 500, "no such symbol";
    NOT_READY = 600, "not yet finished";
    ILLEGAL_ADDRESS = 700, "illegal memory access";
    ASSERT = 710, "a kernel's assertion failed";
    MISALIGNED_ADDRESS = 716, "misaligned address";
    LAUNCH_FAILED = 719, "a kernel failed";
    NOT_SUPPORTED = 801, "not emulated";
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub code: Code,
    /// What happened and where. It may be empty.
    pub detail: String,
}

impl Code {
    pub fn because(self, detail: impl Into<String>) -> Fault {
        Fault { code: self, detail: detail.into() }
    }

    pub fn unless(self, holds: bool) -> Result<()> {
        if holds { Ok(()) } else { Err(self.into()) }
    }
}

impl From<Code> for Fault {
    fn from(code: Code) -> Self {
        code.because("")
    }
}

pub type Result<T, E = Fault> = std::result::Result<T, E>;
