//! What each kernel takes, and whether a launch's arguments are that.
//!
//! PTX gives each parameter's size, but spells a pointer as it does a 64-bit integer. So the compiler is asked:
//! a second compile, with a few templates after the source, leaves each kernel's types in an array of letters.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Allocation, Argument, Element};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// As the workload calls it.
    pub name: String,
    /// As the driver does.
    pub symbol: String,
    pub parameters: Vec<Parameter>,
    /// The places of the pointers that are known to lack `const`.
    pub writable: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Parameter {
    /// Of this many bytes, signed or not.
    Integer(usize),
    Float,
    Double,
    /// To `void`, to bytes, to the word of 64-bit atomics or to a type that no buffer has, so any buffer will do.
    Pointer,
    IntPointer,
    LongPointer,
    HalfPointer,
    FloatPointer,
    DoublePointer,
    /// A pointer or a 64-bit integer.
    Word,
    /// A structure of this many bytes.
    Structure(usize),
}

/// The kernels that `ptx` defines.
pub fn read_all(ptx: &str) -> Vec<Signature> {
    let code: String =
        ptx.lines().filter_map(|line| line.split("//").next()).flat_map(|line| [line, "\n"]).collect();
    let kernel = |text: &str| {
        let (name, rest) = text.split_once('(')?;
        let declarations = rest.split_once(')')?.0.split(',').filter(|text| !text.trim().is_empty());
        Some(Signature {
            name: name.trim().to_owned(),
            symbol: name.trim().to_owned(),
            parameters: declarations.map(Parameter::read).collect::<Option<_>>()?,
            writable: Vec::new(),
        })
    };
    code.split(".entry ").skip(1).filter_map(kernel).collect()
}

/// C++ to put after a source. It defines `tallyho_types_N`, with a letter for each parameter of kernel `N`. For a pointer without
/// `const` it is that letter's number in the alphabet.
pub fn question(kernels: &[Signature]) -> String {
    const TEMPLATES: &str = "
template <class> struct tallyho_to { static constexpr char letter = 'p'; };
template <> struct tallyho_to<int> { static constexpr char letter = 'i'; };
template <> struct tallyho_to<unsigned> { static constexpr char letter = 'i'; };
template <> struct tallyho_to<long> { static constexpr char letter = 'l'; };
template <> struct tallyho_to<long long> { static constexpr char letter = 'l'; };
struct __half;
template <> struct tallyho_to<__half> { static constexpr char letter = 'h'; };
template <> struct tallyho_to<float> { static constexpr char letter = 'f'; };
template <> struct tallyho_to<double> { static constexpr char letter = 'd'; };
template <class> struct tallyho_type { static constexpr char letter = '-'; };
template <> struct tallyho_type<float> { static constexpr char letter = 'F'; };
template <> struct tallyho_type<double> { static constexpr char letter = 'D'; };
template <class T> struct tallyho_type<T*> { static constexpr char letter = tallyho_to<T>::letter - 'a' + 1; };
template <class T> struct tallyho_type<const T*> : tallyho_to<T> {};
template <class> struct tallyho_types;
template <class... T> struct tallyho_types<void(T...)> {
    char letters[sizeof...(T) + 2] = {tallyho_type<T>::letter..., '.', '.'};
};
";
    let plain = kernels.iter().enumerate().filter(|(_, kernel)| !kernel.is_mangled());
    let arrays = plain.map(|(n, Signature { name, .. })| {
        format!("__device__ tallyho_types<decltype({name})> tallyho_types_{n}{{}};\n")
    });
    arrays.fold(TEMPLATES.to_owned(), |text, array| text + &array)
}

/// Settles what the declarations leave open, by the PTX that came of [`question`].
pub fn learn_types(kernels: &mut [Signature], answer: &str) {
    for (n, kernel) in kernels.iter_mut().enumerate() {
        let letters =
            || answer.split_once(&format!(" tallyho_types_{n}["))?.1.split_once('{')?.1.split_once('}');
        let letters = letters().into_iter().flat_map(|(list, _)| list.split(','));
        for (at, (parameter, letter)) in kernel.parameters.iter_mut().zip(letters).enumerate() {
            let mut letter = letter.trim().parse();
            if let Ok(number @ 1..=26) = letter {
                kernel.writable.push(at);
                letter = Ok(b'a' + number - 1);
            }
            *parameter = match (*parameter, letter) {
                (Parameter::Word, Ok(b'-')) => Parameter::Integer(8),
                (Parameter::Word, Ok(b'p')) => Parameter::Pointer,
                (Parameter::Word, Ok(b'i')) => Parameter::IntPointer,
                (Parameter::Word, Ok(b'l')) => Parameter::LongPointer,
                (Parameter::Word, Ok(b'h')) => Parameter::HalfPointer,
                (Parameter::Word, Ok(b'f')) => Parameter::FloatPointer,
                (Parameter::Word, Ok(b'd')) => Parameter::DoublePointer,
                // PTX also allows a float to be declared as bare bits.
                (Parameter::Integer(4), Ok(b'F')) => Parameter::Float,
                (Parameter::Word, Ok(b'D')) => Parameter::Double,
                (known, _) => known,
            };
        }
    }
}

impl Signature {
    /// Whether its name is not the one in the source, as it lacks `extern "C"` and was not asked for by name.
    pub fn is_mangled(&self) -> bool {
        self.name.starts_with("_Z")
    }

    /// The bytes of each argument, or what is wrong with them.
    pub fn encode(&self, arguments: &[Argument<(Allocation, Element)>]) -> Result<Vec<Vec<u8>>, String> {
        if arguments.len() != self.parameters.len() {
            let takes = match self.parameters.len() {
                1 => "1 argument".to_owned(),
                count => format!("{count} arguments"),
            };
            return Err(format!("it takes {takes}, and was given {}", arguments.len()));
        }
        let encode = |(index, (parameter, argument)): (usize, (&Parameter, _))| {
            let mismatch = || {
                format!("argument {} is {}, but the kernel takes {parameter}", index + 1, describe(argument))
            };
            parameter.encode(argument).ok_or_else(mismatch)
        };
        self.parameters.iter().zip(arguments).enumerate().map(encode).collect()
    }
}

impl Parameter {
    /// Reads `.param .u64 name` or `.param .align 8 .b8 name[32]`.
    fn read(declaration: &str) -> Option<Self> {
        if let Some((_, length)) = declaration.split_once('[') {
            return Some(Self::Structure(length.split_once(']')?.0.parse().ok()?));
        }
        declaration.split_whitespace().find_map(|word| match word.strip_prefix('.')?.split_at_checked(1)? {
            ("f", "32") => Some(Self::Float),
            ("f", "64") => Some(Self::Double),
            ("u" | "s" | "b", "64") => Some(Self::Word),
            ("u" | "s" | "b", bits) => Some(Self::Integer(bits.parse::<usize>().ok()? / 8)),
            _ => None,
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Integer(bytes) | Self::Structure(bytes) => bytes,
            Self::Float => 4,
            _ => 8,
        }
    }

    fn encode(self, argument: &Argument<(Allocation, Element)>) -> Option<Vec<u8>> {
        // There are no arguments of 8 or 16 bits, so one of 32 serves wherever its value fits.
        let narrow = |value: i64, bytes: usize| {
            (-(1 << (8 * bytes - 1))..1 << (8 * bytes)).contains(&value).then_some(value.cast_unsigned())
        };
        let bits = match (self, argument.clone()) {
            (Self::Structure(size), Argument::Bytes(bytes)) => return (bytes.len() == size).then_some(bytes),
            (_, Argument::Input((allocation, element)) | Argument::Output((allocation, element))) => {
                self.points_to(element).then_some(allocation.address)?
            }
            (Self::Integer(bytes @ 1..=4), Argument::I32(value)) => narrow(value.into(), bytes)?,
            (Self::Integer(bytes @ 1..=4), Argument::U32(value)) => narrow(value.into(), bytes)?,
            (Self::Integer(8) | Self::Word, Argument::I64(value)) => value.cast_unsigned(),
            (Self::Integer(8) | Self::Word, Argument::U64(value)) => value,
            (Self::Float, Argument::F32(value)) => value.to_bits().into(),
            (Self::Double, Argument::F64(value)) => value.to_bits(),
            _ => return None,
        };
        Some(bits.to_le_bytes().get(..self.bytes())?.to_vec())
    }

    fn points_to(self, element: Element) -> bool {
        matches!(
            (self, element),
            (Self::Pointer | Self::Word, _)
                | (Self::IntPointer, Element::I32)
                | (Self::LongPointer, Element::I64)
                | (Self::HalfPointer, Element::F16)
                | (Self::FloatPointer, Element::F32)
                | (Self::DoublePointer, Element::F64)
        )
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(bytes) => write!(f, "an integer of {} bits", 8 * bytes),
            Self::Float => f.write_str("a float"),
            Self::Double => f.write_str("a double"),
            Self::Pointer => f.write_str("a pointer"),
            Self::IntPointer => f.write_str("a pointer to int"),
            Self::LongPointer => f.write_str("a pointer to int64_t"),
            Self::HalfPointer => f.write_str("a pointer to __half"),
            Self::FloatPointer => f.write_str("a pointer to float"),
            Self::DoublePointer => f.write_str("a pointer to double"),
            Self::Word => f.write_str("a pointer or an integer of 64 bits"),
            Self::Structure(bytes) => write!(f, "a structure of {bytes} bytes, padding included"),
        }
    }
}

fn describe(argument: &Argument<(Allocation, Element)>) -> String {
    match argument {
        Argument::Input((_, element)) | Argument::Output((_, element)) => {
            format!("a buffer of {element:?}").to_lowercase()
        }
        Argument::I32(value) => format!("the i32 {value}"),
        Argument::U32(value) => format!("the u32 {value}"),
        Argument::I64(value) => format!("the i64 {value}"),
        Argument::U64(value) => format!("the u64 {value}"),
        Argument::F32(value) => format!("the f32 {value:?}"),
        Argument::F64(value) => format!("the f64 {value:?}"),
        Argument::Bytes(bytes) => format!("a structure of {} bytes", bytes.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "// .entry decoy(.param .u32 x)
        .visible .entry none() { ret; }
        .visible .entry k(
            .param .u64 .ptr .align 1 k_param_0, .param .u8 k_param_1,
            .param .f32 k_param_2, .param .align 8 .b8 k_param_3[32]
        ) .maxntid 256, 1, 1 { ret; }";

    #[test]
    fn parameters_are_read_from_ptx() {
        use Parameter::*;
        let read = Vec::from_iter(read_all(PTX).into_iter().map(|kernel| (kernel.name, kernel.parameters)));
        assert_eq!(
            read,
            [("none".into(), vec![]), ("k".into(), vec![Word, Integer(1), Float, Structure(32)])]
        );
    }

    #[test]
    fn floats_that_are_declared_as_bits_are_still_floats() {
        let mut kernels = read_all(".entry k(.param .b32 a, .param .b64 b, .param .b32 c)");
        learn_types(&mut kernels, ".global .b8 tallyho_types_0[5] = {70, 68, 45, 46, 46};");
        assert_eq!(kernels[0].parameters, [Parameter::Float, Parameter::Double, Parameter::Integer(4)]);
    }

    #[test]
    fn a_narrow_integer_takes_only_what_fits() {
        let byte = |value| Parameter::Integer(1).encode(&Argument::I32(value));
        assert_eq!(
            [byte(-128), byte(255), byte(-129), byte(256)],
            [Some(vec![128]), Some(vec![255]), None, None]
        );
    }
}
