//! One buffer: its layout, its two copies, and which of them is current.

use crate::{
    Allocation, Error, Gpu, Result,
    layout::{Element, Layout, Scalar},
    memory::{Block, Pool},
};

/// Names a buffer. It is never given to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BufferId(pub(super) u64);

pub(super) struct Buffer {
    pub layout: Layout,
    /// It outlasts its attempt.
    pub is_kept: bool,
    bytes: usize,
    host: Option<Block>,
    device: Option<Allocation>,
    /// The side that was written since the two last agreed. A copy that does not exist yet counts as zeros.
    ahead: Option<Side>,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Host,
    Device,
}

impl Buffer {
    pub fn new(layout: Layout, is_kept: bool) -> Result<Self> {
        const LIMIT: usize = 1 << 46;
        let values = layout.rows.checked_mul(layout.columns);
        match values.and_then(|values| values.checked_mul(layout.element.bytes())) {
            Some(0) => Err(Error::Misuse(format!("a buffer of {layout} would be empty"))),
            Some(bytes @ ..LIMIT) => {
                Ok(Self { layout, is_kept, bytes, host: None, device: None, ahead: None })
            }
            _ => Err(Error::Misuse(format!("a buffer of {layout} is larger than any memory"))),
        }
    }

    /// Makes the host's copy current.
    pub fn fetch(&mut self, pool: &mut Pool, gpu: Option<&mut (dyn Gpu + 'static)>) -> Result<()> {
        let block = match &mut self.host {
            Some(block) => block,
            absent => absent.insert(pool.take(self.bytes)?),
        };
        if let (Some(Side::Device), Some(allocation), Some(gpu)) = (self.ahead, self.device, gpu) {
            gpu.download(allocation, &mut block.values_mut()[..self.bytes])?;
            self.ahead = None;
        }
        Ok(())
    }

    /// Makes the device's copy current.
    pub fn on_device(
        &mut self,
        pool: &mut Pool,
        gpu: &mut dyn Gpu,
        written: bool,
    ) -> Result<(Allocation, Element)> {
        let allocation = match self.device {
            Some(allocation) => allocation,
            None => *self.device.insert(gpu.allocate(self.bytes)?),
        };
        if self.ahead == Some(Side::Host) {
            gpu.upload(self.values()?, allocation)?;
            self.ahead = None;
            // Every worker of a node would hold its own for the whole run.
            if let Some(block) = self.host.take_if(|_| self.is_kept) {
                pool.discard(block);
                self.ahead = Some(Side::Device);
            }
        }
        if written {
            self.ahead = Some(Side::Device);
        }
        Ok((allocation, self.layout.element))
    }

    /// The host's copy, once it has been fetched.
    pub fn values<T: Scalar>(&self) -> Result<&[T]> {
        self.expect::<T>()?;
        Ok(&self.host.as_ref().expect("the buffer was fetched").values()[..self.bytes / size_of::<T>()])
    }

    pub fn values_mut<T: Scalar>(&mut self) -> Result<&mut [T]> {
        self.expect::<T>()?;
        self.ahead = Some(Side::Host);
        let block = self.host.as_mut().expect("the buffer was fetched");
        Ok(&mut block.values_mut()[..self.bytes / size_of::<T>()])
    }

    pub fn release(self, pool: &mut Pool, gpu: Option<&mut (dyn Gpu + 'static)>) {
        if let Some(block) = self.host {
            pool.give_back(block);
        }
        if let (Some(allocation), Some(gpu)) = (self.device, gpu) {
            gpu.release(allocation);
        }
    }

    fn expect<T: Scalar>(&self) -> Result<()> {
        if T::ELEMENT == self.layout.element || T::ELEMENT == Element::U8 {
            return Ok(());
        }
        let wanted = std::any::type_name::<T>();
        Err(Error::Misuse(format!("a buffer of {} was given where one of {wanted} is needed", self.layout)))
    }
}
