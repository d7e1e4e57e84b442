//! Runs a row: brings its sources into shape, and its result into the registers.

use super::row::{Denormals, FLAG, Results, Sources};
use super::{Arithmetic, Part, Source};
use crate::FaultKind;
use crate::isa::number::{narrow, narrow_toward, widen, with_rounding};
use crate::isa::{Operand, Type};
use crate::lanes::{self, LANES, Lanes, WideHost};
use crate::wave::{AGPR_BASE, Context, EXEC, Mode, Rounding, Wave};

const SIGN: u32 = 1 << 31;
static UNUSED: [Lanes; 2] = [[0; LANES]; 2];

impl Arithmetic {
    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, context: &mut Context<'_>) -> Result<(), FaultKind> {
        if !(self.is_plain && wave.mode.is_ieee_default() && !wave.mode.has(Mode::INDEXED)) {
            return self.execute_modified(wave, context);
        }
        let exec = wave.exec();
        if let Some(high) = &self.high {
            self.compute_plain(high, wave, context, exec);
            let [low, high, _] = &mut context.buffers.results;
            *high = *low;
        }
        self.compute_plain(&self.sources, wave, context, exec);
        self.write(wave, &context.buffers.results, exec);
        Ok(())
    }

    #[inline(always)]
    fn compute_plain(&self, from: &[Source; 4], wave: &Wave, cx: &mut Context<'_>, exec: u64) {
        let [a, b, c, d] = &mut cx.buffers.sources;
        let sources = [
            from[0].raw(wave, a),
            from[1].raw(wave, b),
            from[2].raw(wave, c),
            from[3].raw(wave, d),
        ];
        self.compute(cx.host, exec, &sources, &mut cx.buffers.results);
    }

    #[inline(always)]
    fn compute(&self, host: Option<WideHost>, exec: u64, from: &Sources<'_>, to: &mut Results) {
        match host {
            // For a lone lane it is faster to compute just that one.
            Some(host) if exec & exec.wrapping_sub(1) != 0 => self.loops.wide(host, from, to),
            _ => self.loops.portable(exec, from, to),
        }
    }

    #[inline(always)]
    fn write(&self, wave: &mut Wave, results: &Results, exec: u64) {
        if self.dwords > 0 {
            lanes::blend(wave.lanes_mut(self.destination), &results[0], exec);
        }
        if self.dwords > 1 {
            lanes::blend(wave.lanes_mut(self.destination + 1), &results[1], exec);
        }
        if let Some(bits) = self.row.flag {
            let mask = lanes::mask_of(&results[FLAG], bits) & exec;
            wave.set_pair(self.flag, mask);
            if self.row.writes_exec {
                wave.set_pair(EXEC, mask);
            }
        }
    }

    /// Kept out of the interpreter's loop, which stays small for the plain instructions.
    #[inline(never)]
    fn execute_modified(&self, wave: &mut Wave, cx: &mut Context<'_>) -> Result<(), FaultKind> {
        let indexed;
        let mut this = self;
        if wave.mode.has(Mode::INDEXED) {
            indexed = self.indexed(*wave.m0(), cx.allocated.vgprs)?;
            this = &indexed;
        }
        match cx.host {
            Some(host) => host.run(
                #[inline(always)]
                || this.run_modified(wave, cx),
            ),
            None => this.run_modified(wave, cx),
        }
        Ok(())
    }

    /// The instruction with M0's index added to the VGPRs that M0 selects.
    fn indexed(&self, m0: u32, allocated: u16) -> Result<Self, FaultKind> {
        let shift = |register: &mut u16, ty: Type, selector: usize| {
            if m0 >> (12 + selector) & 1 != 0 && *register < AGPR_BASE && ty != Type::None {
                *register += m0 as u16 & 0xff;
                let last = *register + ty.dwords() as u16 - 1;
                if last >= allocated {
                    return Err(FaultKind::Register(format!("v{last}")));
                }
            }
            Ok(())
        };
        if self.high.is_some() {
            return Err(FaultKind::UnknownInstruction(format!(
                "{}, indexed",
                self.row.name
            )));
        }
        let mut indexed = self.clone();
        for (selector, source) in indexed.sources.iter_mut().enumerate() {
            if let Operand::Vector(register) = &mut source.operand {
                shift(register, source.ty, selector)?;
            }
        }
        shift(&mut indexed.destination, self.row.result, 3)?;
        Ok(indexed)
    }

    #[inline(always)]
    fn run_modified(&self, wave: &mut Wave, context: &mut Context<'_>) {
        let mut exec = wave.exec();
        // The high half goes first, so that the low half ends up in place.
        for pass in usize::from(self.high.is_none())..2 {
            let sources = self
                .high
                .as_deref()
                .filter(|_| pass == 0)
                .unwrap_or(&self.sources);
            let mut planes = [&UNUSED; 4];
            for (n, buffer) in context.buffers.sources.iter_mut().enumerate() {
                let source = &sources[n];
                if source.ty == Type::None {
                    continue;
                }
                let flush = self.flushes(source.ty, wave.mode.flushes_inputs(source.ty));
                let dpp = self.dpp.as_deref().filter(|_| n == 0);
                if source.is_plain && !flush && dpp.is_none() {
                    planes[n] = source.raw(wave, buffer);
                    continue;
                }
                match (dpp, source.operand) {
                    (Some(dpp), Operand::Vector(first)) => {
                        let dwords = source.ty.dwords() as usize;
                        exec = dpp.fetch(wave, first, &mut buffer[..dwords]);
                    }
                    (_, Operand::Vector(first)) => {
                        buffer[0] = *wave.lanes(first);
                        if source.ty.dwords() == 2 {
                            buffer[1] = *wave.lanes(first + 1);
                        }
                    }
                    _ => _ = source.raw(wave, buffer),
                }
                source.modify(buffer, flush);
                planes[n] = buffer;
            }
            let results = &mut context.buffers.results;
            let rounding = self.rounding(wave.mode);
            if rounding == Rounding::Nearest {
                self.compute(context.host, exec, &planes, results);
            } else {
                // The vector forms of some conversions give -0 for 0 when rounding down.
                with_rounding(rounding, || self.loops.portable(exec, &planes, results));
            }
            if self.row.result.is_float() {
                self.finish_float(results, wave.mode, rounding);
            }
            if pass == 0 {
                // No packed row has a result of 64 bits, so the next pass leaves this alone.
                results[1] = results[0];
            }
        }

        let results = &mut context.buffers.results;
        let [low, high, _] = results;
        if self.high.is_none() {
            self.place(low, wave.lanes(self.destination));
        } else if self.row.result.is_short() {
            for lane in 0..LANES {
                low[lane] = low[lane] & 0xffff | high[lane] << 16;
            }
        }
        self.write(wave, results, exec);
    }

    #[inline(always)]
    fn flushes(&self, ty: Type, by_mode: bool) -> bool {
        ty.is_float()
            && match self.row.denormals {
                Denormals::ByMode => by_mode,
                Denormals::Flushed => true,
                Denormals::Kept => false,
            }
    }

    /// A conversion between precisions follows the field of the one that is not single.
    #[inline(always)]
    fn rounding(&self, mode: Mode) -> Rounding {
        match (self.row.rounds, self.row.sources[0]) {
            (false, _) => Rounding::Nearest,
            (true, Type::F64) => mode.rounding(Type::F64),
            (true, _) => mode.rounding(self.row.result),
        }
    }

    /// Applies the output modifier and the clamp, narrows halves, and flushes denormals.
    #[inline(always)]
    fn finish_float(&self, results: &mut Results, mode: Mode, rounding: Rounding) {
        let ty = self.row.result;
        let [low, high, _] = results;
        // The hardware ignores the output modifier in IEEE mode, and when it keeps denormals.
        let scaled = self.omod != 0 && !mode.has(Mode::IEEE) && mode.flushes_outputs(ty);
        if scaled || self.clamp {
            let factor = if scaled {
                [1.0, 2.0, 4.0, 0.5][usize::from(self.omod)]
            } else {
                1.0
            };
            let adjust = |value: f64| match value * factor {
                value if !self.clamp => value,
                value if value.is_nan() && !mode.has(Mode::CLAMP_NAN_TO_ZERO) => value,
                value if value > 0.0 => value.min(1.0),
                _ => 0.0,
            };
            for (low, high) in low.iter_mut().zip(high.iter_mut()) {
                if ty == Type::F64 {
                    let value = f64::from_bits(u64::from(*low) | u64::from(*high) << 32);
                    let bits = adjust(value).to_bits();
                    (*low, *high) = (bits as u32, (bits >> 32) as u32);
                } else {
                    *low = (adjust(f32::from_bits(*low).into()) as f32).to_bits();
                }
            }
        }
        if ty == Type::F16 {
            if mode.has(Mode::HALF_OVERFLOW_SATURATES) {
                let limit = |x: f32| {
                    if x.is_finite() {
                        x.clamp(-65504.0, 65504.0)
                    } else {
                        x
                    }
                };
                lanes::map(low, |bits| limit(f32::from_bits(bits)).to_bits());
            }
            match rounding {
                Rounding::Nearest => lanes::map(low, |bits| narrow(f32::from_bits(bits))),
                _ => lanes::map(low, |bits| narrow_toward(f32::from_bits(bits), rounding)),
            }
        }
        if self.flushes(ty, mode.flushes_outputs(ty)) {
            flush_denormals(low, high, ty);
        }
    }

    /// Moves a result that is less than a dword to its part of the destination.
    #[inline(always)]
    fn place(&self, result: &mut Lanes, old: &Lanes) {
        if self.row.result.is_short() {
            lanes::map(result, |bits| bits & 0xffff);
        }
        if self.part != Part::WHOLE {
            extract(
                result,
                Part {
                    shift: 0,
                    ..self.part
                },
            );
            let kept = if self.keeps_rest {
                !self.part.mask()
            } else {
                0
            };
            for (result, old) in result.iter_mut().zip(old) {
                *result = *result << self.part.shift | old & kept;
            }
        }
    }
}

impl Source {
    /// The operand's bits in all lanes: the registers themselves, or else `buffer`.
    #[inline(always)]
    fn raw<'a>(&self, wave: &'a Wave, buffer: &'a mut [Lanes; 2]) -> &'a [Lanes; 2] {
        if let Operand::Vector(first) = self.operand {
            return wave.lanes_pair(first);
        }
        if self.ty == Type::None {
            return buffer;
        }
        let value = wave.uniform(self.operand);
        if self.ty == Type::Mask {
            lanes::expand(&mut buffer[0], value);
        } else {
            buffer[0] = [value as u32; LANES];
            if self.ty.dwords() == 2 {
                buffer[1] = [(value >> 32) as u32; LANES];
            }
        }
        buffer
    }

    #[inline(always)]
    fn modify(&self, [low, high]: &mut [Lanes; 2], flush: bool) {
        if self.part.bits < 32 {
            extract(low, self.part);
        }
        if flush {
            flush_denormals(low, high, self.ty);
        }
        match self.ty {
            Type::U16 => lanes::map(low, |bits| bits & 0xffff),
            Type::I16 => lanes::map(low, |bits| bits as i16 as u32),
            Type::F16 => lanes::map(low, |bits| widen(bits).to_bits()),
            _ => {}
        }
        if self.abs | self.neg != 0 {
            let signs = if self.ty.dwords() == 2 { high } else { low };
            lanes::map(signs, |bits| bits & !self.abs ^ self.neg);
        }
    }
}

#[inline(always)]
fn extract(lanes: &mut Lanes, part: Part) {
    let (above, unused) = (32 - part.bits - part.shift, 32 - part.bits);
    match part.signed {
        true => lanes::map(lanes, |bits| ((bits << above) as i32 >> unused) as u32),
        false => lanes::map(lanes, |bits| bits << above >> unused),
    }
}

#[inline(always)]
fn flush_denormals(low: &mut Lanes, high: &mut Lanes, ty: Type) {
    let (exponent, sign) = match ty {
        Type::F16 => (0x7c00, 0x8000),
        Type::F32 => (0x7f80_0000, SIGN),
        _ => {
            for (low, high) in low.iter_mut().zip(high) {
                if *high & 0x7ff0_0000 == 0 {
                    (*low, *high) = (0, *high & SIGN);
                }
            }
            return;
        }
    };
    lanes::map(low, |bits| {
        if bits & exponent == 0 {
            bits & sign
        } else {
            bits
        }
    });
}
