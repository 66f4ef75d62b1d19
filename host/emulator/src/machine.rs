//! The emulated devices as `tallyho emulate` describes them, and which of them a process sees.

use std::{env, fs, str::FromStr, sync::LazyLock};

use crate::fault::{Code, Result};

pub static MACHINE: LazyLock<Machine> = LazyLock::new(Machine::from_environment);

pub struct Machine {
    pub cards: Vec<Card>,
    /// As `cuDriverGetVersion` gives it.
    pub driver_version: i32,
}

pub struct Card {
    pub whole: Device,
    /// Empty unless the card is in MIG mode.
    pub slices: Vec<Device>,
}

pub struct Device {
    pub card: usize,
    pub uuid: [u8; 16],
    /// As `nvidia-smi -L` prints it.
    pub label: String,
    pub name: String,
    pub memory: usize,
    faults: Vec<String>,
}

fn setting<T: FromStr>(name: &str) -> Option<T> {
    env::var(format!("EMULATED_{name}")).ok()?.parse().ok()
}

/// What a list of `CARD:VALUE` says about one card.
fn values_for(card: usize, name: &str) -> Vec<String> {
    let list: String = setting(name).unwrap_or_default();
    list.split(',').filter_map(|entry| entry.strip_prefix(&format!("{card}:"))).map(str::to_owned).collect()
}

impl Machine {
    fn from_environment() -> Self {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let host = setting("HOST").unwrap_or_else(|| host.trim().to_owned());
        // An offset into an allocation must fit 32 bits.
        let memory = setting::<usize>("MEMORY_MIB").unwrap_or(4096).min(4096) << 20;
        let card = |card| {
            let count = values_for(card, "MIG").last().and_then(|count| count.parse().ok()).unwrap_or(0);
            let slices = (0..count).map(|slice| Device::new(&host, card, Some(slice), memory / count));
            Card { whole: Device::new(&host, card, None, memory), slices: slices.collect() }
        };
        let cards = (0..setting("GPUS").unwrap_or(0)).map(card).collect();
        Self { cards, driver_version: setting("DRIVER").unwrap_or(13_000) }
    }

    /// What a process sees whose `CUDA_VISIBLE_DEVICES` is `variable`.
    pub fn visible(&self, variable: Option<&str>) -> Result<Vec<&Device>> {
        let mut devices: Vec<&Device> = match variable {
            None => self.cards.iter().map(Card::first).collect(),
            Some(list) => list.split(',').map_while(|token| self.named(token.trim())).collect(),
        };
        let repeats = |at: usize| devices[..at].iter().any(|earlier| earlier.uuid == devices[at].uuid);
        Code::INVALID_DEVICE.unless(!(0..devices.len()).any(repeats))?;
        // Up to release 570, a process that is offered a slice sees that one and nothing else.
        if let Some(&slice) = devices.iter().find(|device| device.label.starts_with("MIG-")) {
            devices = vec![slice];
        }
        Code::NO_DEVICE.unless(!devices.is_empty()).map(|()| devices)
    }

    /// The device that an index, a UUID or the unambiguous start of a UUID names.
    fn named(&self, token: &str) -> Option<&Device> {
        if let Ok(index) = token.parse::<usize>() {
            return self.cards.get(index).map(Card::first);
        }
        let matches = |device: &&Device| token.len() > "GPU-".len() && device.label.starts_with(token);
        let cards = self.cards.iter().filter(|card| matches(&&card.whole)).map(Card::first);
        let mut found = cards.chain(self.cards.iter().flat_map(|card| &card.slices).filter(matches));
        let device = found.next().filter(|_| found.next().is_none())?;
        if device.has_fault("impostor") {
            return Some(self.cards[(device.card + 1) % self.cards.len()].first());
        }
        Some(device)
    }
}

impl Card {
    /// What a process gets that asks for this card.
    fn first(&self) -> &Device {
        self.slices.first().unwrap_or(&self.whole)
    }
}

impl Device {
    fn new(host: &str, card: usize, slice: Option<usize>, memory: usize) -> Self {
        // FNV-1a, which unlike the standard library's hash is the same in every release. What differs comes
        // first, so that it reaches the UUID's first digits.
        let step = |hash: u128, byte: u8| (hash ^ u128::from(byte)).wrapping_mul(1 << 88 | 0x13b);
        let seed = format!("{host} {card} {slice:?} is a device of the emulator");
        let hash = seed.bytes().fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, step);
        let digits = format!("{hash:032x}");
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-");
        let (kind, name) =
            if slice.is_some() { ("MIG", "Emulated GPU MIG 1g") } else { ("GPU", "Emulated GPU") };
        let (uuid, label) = (hash.to_be_bytes(), format!("{kind}-{groups}"));
        Self { card, uuid, label, name: name.to_owned(), memory, faults: values_for(card, "FAULTS") }
    }

    /// `tallyho emulate --help` lists the kinds.
    pub fn has_fault(&self, kind: &str) -> bool {
        self.faults.iter().any(|fault| fault == kind)
    }
}
