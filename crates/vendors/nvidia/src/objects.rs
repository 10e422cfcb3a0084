//! The cubins in a file: the file itself, or the members of its fat binaries.

use std::cell::OnceCell;

use wavetrap_binary::{Bytes, Elf};
use wavetrap_model::Frame;
use wavetrap_vendor::{DeviceCode, Function};

use crate::cubin::{self, Cubin, LINE_OPTION};
use crate::fatbin::{self, Member};

fn members(file: &Bytes) -> Vec<Result<Member, String>> {
    let embedded = || fatbin::embedded(&Elf::parse(file.clone()).ok()?);
    let Some(fatbins) = fatbin::is_fatbin(file).then(|| file.clone()).or_else(embedded) else {
        return Vec::new();
    };
    let members = fatbin::members(&fatbins);
    if members.is_empty() {
        let remedy = "build it for the GPU's own architecture, as in -arch=sm_90";
        return vec![Err(format!("its CUDA code is all PTX, which has no addresses; {remedy}"))];
    }
    members
}

/// The readable cubins for one SM number, unpacked one at a time.
pub fn cubins(file: &Bytes, sm: u32) -> impl Iterator<Item = Cubin> {
    let members = members(file).into_iter().flatten().filter(move |member| member.sm == sm);
    let images = members.filter_map(|member| member.unpack().ok());
    let images = cubin::is_cubin(file).then(|| file.clone()).into_iter().chain(images);
    images.filter_map(|image| Cubin::parse(image).ok())
}

pub fn code_objects(file: &Bytes) -> Vec<Result<Box<dyn DeviceCode>, String>> {
    if cubin::is_cubin(file) {
        return vec![Cubin::parse(file.clone()).map(|cubin| Box::new(cubin) as _)];
    }
    let packed = |member| Box::new(Packed { member, cubin: OnceCell::new() }) as _;
    members(file).into_iter().map(|member| member.map(packed)).collect()
}

/// A library may hold thousands of cubins, so only those that an address falls in stay unpacked.
struct Packed {
    member: Member,
    cubin: OnceCell<Result<Cubin, String>>,
}

impl Packed {
    fn unpack(&self) -> Result<Cubin, String> {
        Cubin::parse(self.member.unpack()?)
    }

    fn peek<T>(&self, look: impl FnOnce(&Cubin) -> Vec<T>) -> Vec<T> {
        if let Some(kept) = self.cubin.get() {
            return kept.as_ref().map(look).unwrap_or_default();
        }
        self.unpack().map(|cubin| look(&cubin)).unwrap_or_else(|cause| {
            self.cubin.set(Err(cause)).ok();
            Vec::new()
        })
    }
}

impl DeviceCode for Packed {
    fn label(&self) -> String {
        self.member.label()
    }

    fn functions(&self) -> Vec<Function> {
        self.peek(Cubin::functions)
    }

    fn addresses(&self, address: u64) -> Vec<u64> {
        self.peek(|cubin| cubin.addresses(address))
    }

    fn frames(&self, address: u64) -> Vec<Frame> {
        let cubin = self.cubin.get_or_init(|| self.unpack());
        cubin.as_ref().map(|cubin| cubin.frames(address)).unwrap_or_default()
    }

    fn line_option(&self) -> &'static str {
        LINE_OPTION
    }

    fn problems(&self) -> Vec<String> {
        match self.cubin.get() {
            Some(Ok(cubin)) => cubin.problems(),
            Some(Err(cause)) => vec![cause.clone()],
            None => Vec::new(),
        }
    }
}
