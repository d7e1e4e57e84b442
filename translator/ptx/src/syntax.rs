//! The syntax tree of PTX.
//!
//! Declarations own their names, because a [`Module`](crate::Module) keeps them. Bodies borrow from
//! the module's text. Names are not resolved and instructions are not typed here, so an unknown
//! instruction is a matter for whoever translates its function, and for nobody else.

use std::fmt;

/// A byte offset into a module's text. [`Module::location`](crate::Module::location) turns it into
/// a line and a column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pos(pub u32);

/// Declares an enum of PTX keywords with its spellings.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $(#[doc = concat!("`.", $text, "`")] $variant,)*
        }

        impl $name {
            /// Looks up a spelling, given without its dot.
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The spelling, without its dot.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, ".{}", self.name())
            }
        }
    };
}

keywords! {
    /// A state space.
    Space {
        Reg = "reg",
        Param = "param",
        Local = "local",
        Shared = "shared",
        Global = "global",
        Const = "const",
    }
}

keywords! {
    /// A type that a variable can be declared with.
    Type {
        Pred = "pred",
        B8 = "b8",
        B16 = "b16",
        B32 = "b32",
        B64 = "b64",
        B128 = "b128",
        U8 = "u8",
        U16 = "u16",
        U32 = "u32",
        U64 = "u64",
        S8 = "s8",
        S16 = "s16",
        S32 = "s32",
        S64 = "s64",
        F16 = "f16",
        F16x2 = "f16x2",
        Bf16 = "bf16",
        Bf16x2 = "bf16x2",
        F32 = "f32",
        F64 = "f64",
        TexRef = "texref",
        SamplerRef = "samplerref",
        SurfRef = "surfref",
    }
}

impl Type {
    /// Size in bytes. A predicate counts as one, and an opaque reference as its 64-bit handle.
    pub fn size(self) -> u64 {
        match self {
            Self::Pred | Self::B8 | Self::U8 | Self::S8 => 1,
            Self::B16 | Self::U16 | Self::S16 | Self::F16 | Self::Bf16 => 2,
            Self::B32 | Self::U32 | Self::S32 | Self::F32 | Self::F16x2 | Self::Bf16x2 => 4,
            Self::B64 | Self::U64 | Self::S64 | Self::F64 => 8,
            Self::TexRef | Self::SamplerRef | Self::SurfRef => 8,
            Self::B128 => 16,
        }
    }

    /// Whether this is a texture, sampler or surface reference.
    pub fn is_opaque(self) -> bool {
        matches!(self, Self::TexRef | Self::SamplerRef | Self::SurfRef)
    }
}

keywords! {
    /// A linking directive.
    Linkage {
        Visible = "visible",
        Extern = "extern",
        Weak = "weak",
        Common = "common",
    }
}

/// The value of a literal or of a constant expression.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Constant {
    /// An integer, signed or not, as 64 bits of two's complement.
    Int(i64),
    /// The exact bits of a `0f` literal.
    F32(u32),
    /// A `0d` literal, a decimal one, or a floating-point expression.
    F64(f64),
}

/// A variable, register or parameter. `.reg .b32 a, b;` declares two.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// Where its name stands.
    pub pos: Pos,
    /// Its name, with any `%`. For `%r<8>` this is `%r`.
    pub name: String,
    /// `N` of `name<N>`, which declares `name0` to `name(N-1)`.
    pub count: Option<u32>,
    /// Its linking directive.
    pub linkage: Option<Linkage>,
    /// Its state space.
    pub space: Space,
    /// The type of its scalars.
    pub ty: Type,
    /// 2, 4 or 8 for `.v2`, `.v4` or `.v8`; otherwise 1.
    pub lanes: u8,
    /// Array extents, outermost first. `[]` takes its extent from the initialiser, or else is 0.
    pub dimensions: Vec<u64>,
    /// Size in bytes. An array of unknown extent, such as dynamic shared memory, has 0.
    pub size: u64,
    /// Alignment in bytes, stated or natural: a power of two.
    pub align: u64,
    /// The space that a `.ptr` kernel parameter says it points into.
    pub points_to: Option<Space>,
    /// Whether it has `.attribute(.managed)`.
    pub managed: bool,
    /// Its initial contents.
    pub initializer: Option<Initializer>,
}

/// An initialiser, flattened to bytes. What it does not mention is zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Initializer {
    /// Runs of bytes by their offset in the variable, ascending.
    pub runs: Vec<(u64, Vec<u8>)>,
    /// Addresses to be written over the (zero) bytes that the runs hold in their place.
    pub relocations: Vec<Relocation>,
}

/// An address, or part of one, in an initialiser.
#[derive(Clone, Debug, PartialEq)]
pub struct Relocation {
    /// Where the symbol is named.
    pub pos: Pos,
    /// Offset in the variable.
    pub offset: u64,
    /// Bytes to write.
    pub size: u8,
    /// The variable or function whose address is meant.
    pub symbol: String,
    /// Added to the address.
    pub addend: i64,
    /// The bits to keep, which are then shifted down to bit 0: all ones but for `0xFF00(name)`.
    pub mask: u64,
}

/// A function's index in its module. A declaration, its definition and its aliases share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub u32);

impl FunctionId {
    /// The value of a pointer to the function. It is never null, and it is even, because C++
    /// marks pointers to virtual members with the lowest bit.
    pub fn pointer(self) -> u64 {
        (u64::from(self.0) + 1) * 8
    }
}

/// What a function takes and returns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    /// Return parameters, in `.param` or `.reg` space.
    pub returns: Vec<Variable>,
    /// Parameters, in `.param` or `.reg` space.
    pub params: Vec<Variable>,
    /// Whether it has `.noreturn`.
    pub noreturn: bool,
}

/// The directives between a function's parameters and its body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// `.maxntid`; absent extents are 1.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`; absent extents are 1.
    pub required_threads: Option<[u32; 3]>,
    /// `.minnctapersm`.
    pub min_blocks: Option<u32>,
    /// `.maxnreg`.
    pub max_registers: Option<u32>,
    /// Whether it has `.explicitcluster` or `.reqnctapercluster`, which sm_86 lacks.
    pub needs_cluster: bool,
}

/// The header of an `.entry` or a `.func`.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// Its index in the module.
    pub id: FunctionId,
    /// Where its name stands.
    pub pos: Pos,
    /// Its name.
    pub name: String,
    /// Its linking directive.
    pub linkage: Option<Linkage>,
    /// Whether it is an `.entry`.
    pub is_kernel: bool,
    /// Its parameters, named as its definition names them.
    pub signature: Signature,
    /// Its performance directives.
    pub tuning: Tuning,
    /// Its body's opening brace. A function that is only declared, such as `vprintf`, has none.
    pub body: Option<Pos>,
}

/// The statements between a pair of braces: a scope for its variables and labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block<'a> {
    /// The statements in order, without `.loc` and `.file`.
    pub statements: Vec<Statement<'a>>,
}

impl<'a> Block<'a> {
    /// Visits every statement in order, those of nested blocks too.
    pub fn walk<'b>(&'b self, visit: &mut impl FnMut(&'b Statement<'a>)) {
        for statement in &self.statements {
            visit(statement);
            if let Statement::Block(block) = statement {
                block.walk(visit);
            }
        }
    }
}

/// A name where it is defined or used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'a> {
    /// Where it stands.
    pub pos: Pos,
    /// Its spelling.
    pub text: &'a str,
}

/// One item of a body.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement<'a> {
    /// An instruction.
    Instruction(Instruction<'a>),
    /// `name:`
    Label(Name<'a>),
    /// A declaration, in any state space.
    Variable(Box<Variable>),
    /// `{ … }`
    Block(Block<'a>),
    /// `name: .callprototype …;`
    CallPrototype(Name<'a>, Box<Signature>),
    /// `name: .calltargets f, g;`
    CallTargets(Name<'a>, Vec<Name<'a>>),
    /// `name: .branchtargets a, b;`
    BranchTargets(Name<'a>, Vec<Name<'a>>),
    /// One string of a `.pragma`, without its quotes, such as `nounroll`.
    Pragma(Name<'a>),
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard<'a> {
    /// The predicate register.
    pub predicate: &'a str,
    /// Whether the instruction runs where the predicate is false.
    pub negated: bool,
}

/// An instruction, known or not.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction<'a> {
    /// Where its opcode stands.
    pub pos: Pos,
    /// Its guard.
    pub guard: Option<Guard<'a>>,
    /// `ld` of `ld.global.L1::no_allocate.f32`.
    pub opcode: &'a str,
    /// `global`, `L1::no_allocate` and `f32` of the same.
    pub modifiers: Vec<&'a str>,
    /// Its operands. `call (r), f, (a, b), proto;` has `List`, `Name`, `List` and `Name`.
    pub operands: Vec<Operand<'a>>,
}

impl Instruction<'_> {
    /// The opcode and its modifiers, as PTX spells them.
    pub fn mnemonic(&self) -> String {
        let mut words = vec![self.opcode];
        words.extend(&self.modifiers);
        words.join(".")
    }
}

/// An operand.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// A register, special register, variable, label or function.
    Name(&'a str),
    /// A name and the selector after its dot: `%tid.x`, `v.w`, `r.b0`, `r.h10`.
    Part(&'a str, &'a str),
    /// `name+8` outside brackets: an address and a number of bytes.
    Offset(&'a str, i64),
    /// `name[2]`: an array and an index in elements, which is a `Constant`, `Name` or `Offset`.
    Element(&'a str, Box<Operand<'a>>),
    /// A literal or a constant expression, `WARP_SZ` included.
    Constant(Constant),
    /// `_`
    Sink,
    /// `!p`
    Not(&'a str),
    /// `-r` or `-r.h0`, in video instructions.
    Negate(Box<Operand<'a>>),
    /// `d|p`
    Pair(Box<Operand<'a>>, Box<Operand<'a>>),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`, in `call` only.
    List(Vec<Operand<'a>>),
    /// `[base+offset]`, `[base]` or `[offset]`.
    Address {
        /// A register or a variable.
        base: Option<&'a str>,
        /// Bytes.
        offset: i64,
    },
    /// `[texture, {x, y}]` or `[texture, sampler, {x, y}]`.
    Texture(Vec<Operand<'a>>),
}
