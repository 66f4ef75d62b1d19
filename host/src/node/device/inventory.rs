//! What a node has to offer.

use std::{env, path::PathBuf, thread};

use anyhow::Context;
use futures_util::future::join_all;
use tallyho_compute::driver::{Gpu, Unavailable, VISIBLE_DEVICES, nvml::Reading, nvrtc::Target};
use tallyho_core::{
    model::{DeviceChoice, Memory},
    rundir::host_name,
};

use super::{
    cpus, neighbours,
    probe::{ask, cards},
};
use crate::{
    node::{memory::Limits, site},
    protocol::devices::{Compiler, Inventory, NodeGpu, Question, Survey},
};

/// Looks at this node. The driver is only ever started in a child, and not at all for [`DeviceChoice::Cpu`].
pub async fn discover(choice: DeviceChoice, memory: Option<Memory>) -> anyhow::Result<Inventory> {
    let cpus = cpus::usable().context("cannot tell which CPUs this process may use")?;
    let mut node = Inventory {
        host: host_name(),
        cpu_name: cpus::model_name(),
        cores: thread::available_parallelism().map_or(cpus.len(), usize::from),
        cpus,
        pinned: Vec::new(),
        memory: Limits::find().budget(memory),
        gpus: Vec::new(),
        missing: None,
        expects_gpus: false,
        driver: None,
        compiler: None,
    };
    if choice != DeviceChoice::Cpu {
        match survey(None).await {
            Ok(survey) => node.add_gpus(survey).await,
            Err(why) => node.add_survivors(why).await,
        }
        node.expects_gpus |= site::get().grants_gpus;
    }
    if !node.gpus.is_empty() {
        node.compiler = Some(tokio::join!(find_compiler(), node.find_strangers()).0);
    }
    neighbours::look(&mut node);
    Ok(node)
}

/// As [`discover`], but it looks for NVRTC even where there is no GPU.
pub async fn diagnose() -> anyhow::Result<Inventory> {
    let mut node = discover(DeviceChoice::Auto, None).await?;
    if node.compiler.is_none() {
        node.compiler = Some(find_compiler().await);
    }
    Ok(node)
}

impl Inventory {
    /// Why kernels cannot be compiled for one of its GPUs.
    pub fn kernel_fault(&self) -> Option<Unavailable> {
        let (driver, compiler) = match (self.driver?, self.compiler.as_ref()?) {
            (driver, Ok(compiler)) => (driver, compiler),
            (_, Err(why)) => return Some(why.clone()),
        };
        let target = |found: &NodeGpu| {
            Target::choose(compiler.version, &compiler.capabilities, driver, found.gpu.capability)
        };
        self.gpus.iter().find_map(|found| target(found).err())
    }

    async fn find_strangers(&mut self) {
        let uuids = self.gpus.iter().map(|found| found.gpu.uuid.clone()).collect();
        for reading in ask::<Vec<Reading>>(Question::Readings(uuids), None).await.unwrap_or_default() {
            let Some(process) = reading.processes.iter().flatten().max_by_key(|process| process.memory)
            else {
                continue;
            };
            let holding =
                process.memory.map(|bytes| format!(", which holds {}", Memory(bytes))).unwrap_or_default();
            if let Some(found) = self.gpus.iter_mut().find(|found| found.gpu.uuid == reading.uuid) {
                found.stranger = Some(format!("process {}{holding}", process.id));
            }
        }
    }

    /// One broken GPU keeps the driver from starting for any, so each is tried by itself.
    async fn add_survivors(&mut self, why: Unavailable) {
        let granted = granted();
        let is_restricted = granted.is_some();
        let tokens = match granted {
            Some(tokens) => tokens,
            None => match cards().await {
                cards if cards.is_empty() => {
                    (0..open_cards().count()).map(|index| index.to_string()).collect()
                }
                cards => cards.into_iter().map(|card| card.uuid).collect(),
            },
        };
        // A job that was granted none may still see its node's cards.
        self.expects_gpus = !tokens.is_empty() && (is_restricted || !site::get().is_job);
        let surveys = match tokens.len() {
            0 | 1 => Vec::new(),
            _ => join_all(tokens.iter().map(|token| survey(Some(token)))).await,
        };
        let broken = tokens.iter().zip(&surveys).filter(|(_, survey)| survey.is_err());
        let broken = Vec::from_iter(broken.map(|(token, _)| token.as_str())).join(", ");
        for survey in surveys.into_iter().flatten() {
            self.add_gpus(survey).await;
        }
        self.missing = Some(match self.gpus.is_empty() || broken.is_empty() {
            true => why,
            false => Unavailable { reason: format!("the GPU {broken} is left out: {}", why.reason), ..why },
        });
    }

    async fn add_gpus(&mut self, survey: Survey) {
        self.driver = Some(survey.driver);
        self.expects_gpus |= !survey.gpus.is_empty();
        let fault = survey.gpus.iter().find_map(|gpu| gpu.as_ref().err());
        self.missing = match fault {
            Some(error) => Some(driver_trouble(format!("a GPU does not answer: {error}"))),
            None => survey.gpus.is_empty().then(|| driver_trouble("the NVIDIA driver finds no GPU".into())),
        };
        let mut gpus: Vec<Gpu> = survey.gpus.into_iter().flatten().collect();
        if gpus.iter().any(Gpu::is_slice) {
            gpus.splice(..0, beside_slices().await);
        }
        for gpu in gpus {
            if self.gpus.iter().all(|known| known.gpu.uuid != gpu.uuid) {
                let near = gpu.pci_address.as_ref().map(|address| cpus::near(address, &self.cpus));
                self.gpus.push(NodeGpu { gpu, near: near.unwrap_or_default(), stranger: None });
            }
        }
    }
}

/// The entries of `CUDA_VISIBLE_DEVICES`, if it is set, up to the first that is meant to name nothing, such as `-1`.
fn granted() -> Option<Vec<String>> {
    let names_gpu =
        |token: &&str| token.parse::<u32>().is_ok() || token.starts_with("GPU-") || token.starts_with("MIG-");
    Some(
        env::var(VISIBLE_DEVICES)
            .ok()?
            .split(',')
            .map(str::trim)
            .take_while(names_gpu)
            .map(String::from)
            .collect(),
    )
}

/// The device files of the cards that this process may use, for when no library answers.
fn open_cards() -> impl Iterator<Item = PathBuf> {
    let files = (0..64).map(|number| PathBuf::from(format!("/dev/nvidia{number}")));
    files.filter(|file| rustix::fs::access(file, rustix::fs::Access::WRITE_OK).is_ok())
}

/// Every granted device, where there are MIG slices.
///
/// A process that sees a slice may see nothing else, so each device is looked at by a child of its own.
async fn beside_slices() -> Vec<Gpu> {
    let cards = cards().await;
    let tokens: Vec<String> = match env::var(VISIBLE_DEVICES) {
        Ok(granted) => granted.split(',').map(str::to_owned).collect(),
        Err(_) => cards.iter().map(|card| card.slices.first().unwrap_or(&card.uuid).clone()).collect(),
    };
    let restricted = env::var_os(VISIBLE_DEVICES).is_some();
    let mut gpus = Vec::new();
    for (token, gpu) in tokens.iter().zip(join_all(tokens.iter().map(|token| look_at(token))).await) {
        let gpu = match gpu {
            Some(gpu) => gpu,
            // To the driver, the list ends at the first entry that names nothing.
            None if restricted => break,
            None => continue,
        };
        let only_this_slice = restricted && token.trim_start().starts_with("MIG-");
        match cards.iter().find(|card| card.slices.contains(&gpu.uuid)) {
            Some(card) if !only_this_slice => {
                gpus.extend(
                    join_all(card.slices.iter().map(|slice| look_at(slice))).await.into_iter().flatten(),
                );
            }
            _ => gpus.push(gpu),
        }
    }
    gpus
}

/// The device that one entry of `CUDA_VISIBLE_DEVICES` names.
async fn look_at(token: &str) -> Option<Gpu> {
    survey(Some(token)).await.ok()?.gpus.into_iter().next()?.ok()
}

async fn survey(visible: Option<&str>) -> Result<Survey, Unavailable> {
    ask(Question::Gpus, visible)
        .await
        .map_err(|error| driver_trouble(format!("looking for GPUs failed: {error}")))?
}

/// The NVRTC that a worker would load.
pub async fn find_compiler() -> Result<Compiler, Unavailable> {
    let crashed =
        |error| Unavailable::new(format!("loading NVRTC failed: {error}"), "set TALLYHO_NVRTC to another");
    ask(Question::Compiler, None).await.map_err(crashed)?
}

fn driver_trouble(reason: String) -> Unavailable {
    Unavailable::new(reason, "see what `nvidia-smi` says")
}
