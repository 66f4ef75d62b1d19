//! Chooses what NVRTC is asked to make, so that the driver can load it.

use crate::driver::{Unavailable, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The driver finishes it, for this compute capability or any later one.
    Ptx(Version),
    /// Machine code, for this capability and the later ones of its generation.
    Cubin(Version),
}

impl Target {
    /// For an NVRTC that knows the capabilities `known`, and a GPU of the capability `gpu`.
    ///
    /// A driver rejects PTX from a newer compiler, but takes any cubin from its own major release.
    pub fn choose(
        nvrtc: Version,
        known: &[Version],
        driver: Version,
        gpu: Version,
    ) -> Result<Self, Unavailable> {
        let unsuitable = |reason: String, major: i32| {
            let package = if major <= 12 {
                format!("nvidia-cuda-nvrtc-cu{major}")
            } else {
                format!("'nvidia-cuda-nvrtc=={major}.*'")
            };
            Unavailable::new(
                reason,
                format!("get one that suits with `pip install {package}`, and name it in TALLYHO_NVRTC"),
            )
        };
        match nearest(known, gpu) {
            Some(capability) if nvrtc <= driver => Ok(Self::Ptx(capability)),
            Some(capability) if nvrtc.0 == driver.0 && capability.0 == gpu.0 => Ok(Self::Cubin(capability)),
            Some(_) => Err(unsuitable(
                format!("NVRTC {nvrtc} is too new for a driver that supports CUDA {driver}"),
                driver.0,
            )),
            None => Err(unsuitable(
                format!("NVRTC {nvrtc} is too new for a GPU of compute capability {gpu}"),
                driver.0.min(nvrtc.0 - 1),
            )),
        }
    }

    pub fn capability(self) -> Version {
        let (Self::Ptx(capability) | Self::Cubin(capability)) = self;
        capability
    }

    pub fn option(self) -> String {
        match self {
            Self::Ptx(Version(major, minor)) => format!("--gpu-architecture=compute_{major}{minor}"),
            Self::Cubin(Version(major, minor)) => format!("--gpu-architecture=sm_{major}{minor}"),
        }
    }
}

/// The latest of `known` that a GPU can run.
pub fn nearest(known: &[Version], gpu: Version) -> Option<Version> {
    known.iter().copied().filter(|&capability| capability <= gpu).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_is_one_that_the_driver_can_load() {
        let known = [Version(7, 5), Version(8, 0), Version(8, 6), Version(9, 0)];
        let choose = |nvrtc, driver, gpu| Target::choose(nvrtc, &known, driver, gpu);
        assert_eq!(choose(Version(12, 4), Version(12, 4), Version(9, 0)), Ok(Target::Ptx(Version(9, 0))));
        assert_eq!(choose(Version(12, 4), Version(13, 0), Version(12, 0)), Ok(Target::Ptx(Version(9, 0))));
        assert_eq!(choose(Version(12, 9), Version(12, 2), Version(8, 9)), Ok(Target::Cubin(Version(8, 6))));
        for (driver, gpu) in [(Version(12, 2), Version(8, 0)), (Version(13, 0), Version(7, 0))] {
            assert!(
                choose(Version(13, 0), driver, gpu).unwrap_err().remedy.contains("nvidia-cuda-nvrtc-cu12")
            );
        }
    }
}
