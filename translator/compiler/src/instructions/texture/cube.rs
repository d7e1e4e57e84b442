//! Projects directions onto the faces of a cube: +x, -x, +y, -y, +z and -z, in that order.

use super::{clamp_index, float, int, to_float};
use crate::llvm::{Builder, Ty, Value};

/// The face that a direction meets.
pub struct Face<'a> {
    b: &'a Builder<'a>,
    on_y: Value,
    on_z: Value,
    /// 1.0 or -1.0.
    sign: Value,
    /// The direction, as [`Face::turn`] gives it.
    direction: [Value; 3],
}

fn negate(b: &Builder, value: Value) -> Value {
    b.assign(Ty::F32, format_args!("fneg {value}"))
}

impl<'a> Face<'a> {
    /// Where axes tie, the later one wins.
    pub fn towards(b: &'a Builder<'a>, direction: &[Value]) -> Self {
        let [x, y, z] = [0, 1, 2].map(|axis| b.intrinsic("fabs", &[direction[axis]]));
        let on_z = b.and(b.fcmp("oge", z, x), b.fcmp("oge", z, y));
        let on_y = b.and(b.not(on_z), b.fcmp("oge", y, x));
        let major = b.select(on_y, direction[1], direction[0]);
        let negative = b.fcmp("olt", b.select(on_z, direction[2], major), float(0.0));
        let mut face = Self {
            b,
            on_y,
            on_z,
            sign: b.select(negative, float(-1.0), float(1.0)),
            direction: [x, y, z],
        };
        face.direction = face.turn(direction);
        face
    }

    fn by_axis(&self, [x, y, z]: [Value; 3]) -> Value {
        self.b.select(self.on_z, z, self.b.select(self.on_y, y, x))
    }

    /// A vector's parts along the face's rows, down its columns, and out through it.
    fn turn(&self, vector: &[Value]) -> [Value; 3] {
        let b = self.b;
        let [x, y, z] = [0, 1, 2].map(|axis| b.fmul(vector[axis], self.sign));
        let down = negate(b, vector[1]);
        [[negate(b, z), vector[0], x], [down, z, down], [x, y, z]].map(|it| self.by_axis(it))
    }

    /// The inverse of [`Face::turn`], for a point in the face's plane.
    fn turn_back(&self, [s, t]: [Value; 2]) -> [Value; 3] {
        let (b, out) = (self.b, self.sign);
        let (along, down, up) = (b.fmul(s, out), b.fmul(t, out), negate(b, t));
        [
            [out, s, along],
            [up, out, up],
            [negate(b, along), down, out],
        ]
        .map(|it| self.by_axis(it))
    }

    /// Its place among the six.
    pub fn index(&self) -> Value {
        let b = self.b;
        let negative = b.resize(b.fcmp("olt", self.sign, float(0.0)), Ty::I32, false);
        b.add(self.by_axis([0, 2, 4].map(int)), negative)
    }

    /// Where the direction meets it, from 0 to 1.
    pub fn point(&self) -> [Value; 2] {
        let (b, [s, t, out]) = (self.b, self.direction);
        [s, t].map(|it| b.intrinsic("fma", &[b.binary("fdiv", it, out), float(0.5), float(0.5)]))
    }

    /// How fast that point moves when the direction changes so.
    pub fn gradient(&self, change: &[Value]) -> [Value; 2] {
        let (b, out, change) = (self.b, self.direction[2], self.turn(change));
        let divisor = b.fmul(b.fmul(out, out), float(2.0));
        [0, 1].map(|axis| {
            let shrinking = b.fmul(self.direction[axis], change[2]);
            let moving = b.binary("fsub", b.fmul(change[axis], out), shrinking);
            b.binary("fdiv", moving, divisor)
        })
    }

    /// The column, row and face of the texel that stands for one which may be past an edge.
    pub fn continued(&self, index: [Value; 2], size: Value) -> [Value; 3] {
        let (b, edge) = (self.b, to_float(self.b, size));
        let centre = index.map(|index| {
            let doubled = b.sub(b.add(b.shl(index, int(1)), int(1)), size);
            b.binary("fdiv", to_float(b, doubled), edge)
        });
        let face = Self::towards(b, &self.turn_back(centre));
        let [column, row] = face.point().map(|along| {
            let index = b.call("fptosi.sat.i32.f32", Ty::I32, &[b.fmul(along, edge)]);
            clamp_index(b, index, size)
        });
        [column, row, face.index()]
    }
}
