//! A wavelet as it lands at a router.

use std::collections::BTreeMap;

use half::f16;
use wavetrap_model::counted;

use crate::fabric::{Pe, Side};
use crate::layout::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wavelet {
    pub pe: Pe,
    pub cycle: u64,
    pub color: u8,
    /// The side that it came in by.
    pub link: Option<Side>,
    /// What `link` was inferred from, in a CTF stream.
    pub link_code: Option<u8>,
    pub is_control: bool,
    pub index: u16,
    pub data: u16,
    /// The same at every hop.
    pub ident: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    I16,
    F16,
    F32,
    I16F16,
    Hex,
}

impl Format {
    pub const ALL: [Self; 5] = [Self::I16, Self::F16, Self::F32, Self::I16F16, Self::Hex];

    pub fn name(self) -> &'static str {
        ["i16", "f16", "f32", "i16,f16", "hex"][self as usize]
    }
}

impl Wavelet {
    pub fn payload(&self, format: Format) -> String {
        let whole = u32::from(self.index) << 16 | u32::from(self.data);
        let half = |bits| f16::from_bits(bits).to_f32();
        match format {
            Format::I16 => format!("{},{}", self.index as i16, self.data as i16),
            Format::F16 => format!("{:?},{:?}", half(self.index), half(self.data)),
            Format::F32 => format!("{:?}", f32::from_bits(whole)),
            Format::I16F16 => format!("{},{:?}", self.index as i16, half(self.data)),
            Format::Hex => format!("{whole:#010x}"),
        }
    }
}

/// The meaning of a stream's link codes is inferred, so each is checked against the PE's route.
#[derive(Default)]
pub struct LinkCheck(BTreeMap<(u8, u8), (Pe, u64)>);

impl LinkCheck {
    pub fn add(&mut self, layout: &Layout, wavelet: &Wavelet) {
        let Some(code) = wavelet.link_code else { return };
        let Some(route) = layout.route(wavelet.pe, wavelet.color) else { return };
        if !wavelet.link.is_some_and(|side| route.may_receive().has(side)) {
            self.0.entry((wavelet.color, code)).or_insert((wavelet.pe, 0)).1 += 1;
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|((color, code), (pe, count))| {
            format!(
                "link {} (code {code}) disagrees with the route at load for {} of color {color}, \
                 the first on {pe}: the program changed the route, or the code means another side",
                Side::from_code((*code).into()).map_or("?", Side::letter),
                counted(*count, "wavelet"),
            )
        })
    }
}
