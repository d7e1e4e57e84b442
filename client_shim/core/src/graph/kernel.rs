//! Kernel nodes. A launch is checked, and its kernel translated, when the node is made.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use telewarp_protocol::command::Launch;

use super::Node;
use super::work::{ANY_STREAM, Commands, Work};
use crate::context::{self, Context};
use crate::host::Pointer;
use crate::launch::{Arguments, Manner, Shape, SharedMemoryMode};
use crate::memory::mirror;
use crate::module::{Function, Kernel};
use crate::stream::Stream;
use crate::stream::attributes::Value;
use crate::{Error, Handle, Result, log};

/// The `CUlaunchAttributeID`s that are more than hints.
const CLUSTER_DIMENSION: u32 = 4;
const DEVICE_UPDATABLE: u32 = 13;
const SHARED_MEMORY_MODE: u32 = 18;

/// A checked launch, whose kernel the worker has ready.
pub struct KernelCall {
    pub function: Arc<Function>,
    pub shape: Shape,
    arguments: Vec<u8>,
    /// Those that were set, by `CUlaunchAttributeID`.
    attributes: BTreeMap<u32, Value>,
    pointers: OnceLock<Vec<Pointer>>,
}

impl KernelCall {
    pub(super) const COOPERATIVE: u32 = 2;
    pub(super) const PRIORITY: u32 = 8;

    /// A launch of `function`; or, if that is null, of `kernel`. A kernel runs in `context`, or
    /// else in the current one.
    pub fn work(
        (function, kernel): (Handle<Function>, Handle<Kernel>),
        context: Handle<Context>,
        shape: Shape,
        arguments: Arguments,
    ) -> Result<Work> {
        let function = match (function.0, kernel.0) {
            (0, 0) => return Err(Error::InvalidValue),
            (0, kernel) => Handle::new(kernel),
            _ => function,
        };
        let function = Function::resolve(function, || context::given_or_current(context))?;
        let mut packed = Vec::new();
        function.accept(shape, arguments, Manner::default(), &mut packed)?;
        Ok(Self::accepted(function, shape, packed, BTreeMap::new()))
    }

    fn accepted(
        function: Arc<Function>,
        shape: Shape,
        arguments: Vec<u8>,
        attributes: BTreeMap<u32, Value>,
    ) -> Work {
        mirror::expose(&arguments);
        Work::Kernel(Arc::new(Self {
            function,
            shape,
            arguments,
            attributes,
            pointers: OnceLock::new(),
        }))
    }

    /// The same launch with other attributes, if it can have them.
    fn with(&self, attributes: BTreeMap<u32, Value>) -> Result<Work> {
        let value = |id| attributes.get(&id).copied().unwrap_or_default();
        if value(CLUSTER_DIMENSION)[..3].iter().any(|&axis| axis > 1) {
            return Err(Error::InvalidClusterSize);
        }
        if value(DEVICE_UPDATABLE)[0] != 0 {
            return Err(log::unsupported("a node that kernels update"));
        }
        let manner = Manner {
            cooperative: value(Self::COOPERATIVE)[0] != 0,
            shared_memory: SharedMemoryMode::of(value(SHARED_MEMORY_MODE)[0])?,
        };
        manner.check(&self.function, self.shape)?;
        let (function, arguments) = (self.function.clone(), self.arguments.clone());
        Ok(Self::accepted(function, self.shape, arguments, attributes))
    }

    pub(super) fn with_attributes_of(&self, other: &Self) -> Result<Work> {
        self.with(other.attributes.clone())
    }

    /// An attribute, which is zero until it is set.
    pub fn attribute(&self, id: u32) -> Value {
        self.attributes.get(&id).copied().unwrap_or_default()
    }

    /// An array of pointers to its arguments, which lasts as long as this does.
    pub fn pointers(&self) -> Pointer {
        Pointer::to::<[Pointer]>(self.pointers.get_or_init(|| {
            let start = Pointer::to(self.arguments.as_slice());
            let parameters = self.function.kernel.signature.params.iter();
            parameters
                .map(|it| start.offset(it.offset.into()))
                .collect()
        }))
    }

    pub(super) fn commands(&self) -> Option<Commands> {
        let launch = Launch {
            stream: ANY_STREAM,
            kernel: self.function.id(),
            grid: self.shape.grid,
            block: self.shape.block,
            dynamic_shared_bytes: self.shape.dynamic_shared_bytes,
            cooperative: self.attribute(Self::COOPERATIVE)[0] != 0,
            arguments: self.arguments.clone(),
        };
        Commands::new(&self.function.module.context, [launch])
    }
}

impl Stream {
    /// Makes a checked launch the next node of its capture.
    pub(crate) fn capture_launch(
        &self,
        function: Arc<Function>,
        shape: Shape,
        manner: Manner,
        arguments: Vec<u8>,
    ) -> Result {
        let words = [
            (KernelCall::COOPERATIVE, manner.cooperative.into()),
            (KernelCall::PRIORITY, self.priority() as u32),
            (
                SHARED_MEMORY_MODE,
                manner.shared_memory.map_or(0, |mode| mode as u32),
            ),
        ];
        let value = |word| std::array::from_fn(|index| if index == 0 { word } else { 0 });
        let set = words.into_iter().filter(|&(_, word)| word != 0);
        let attributes = set.map(|(id, word)| (id, value(word))).collect();
        self.capture(KernelCall::accepted(function, shape, arguments, attributes))
    }
}

impl Node {
    /// Its launch, if it is a kernel node.
    pub fn kernel(&self) -> Result<Arc<KernelCall>> {
        match self.work()? {
            Work::Kernel(call) => Ok(call),
            _ => Err(Error::InvalidValue),
        }
    }

    /// Sets an attribute of a kernel node.
    pub fn set_attribute(&self, id: u32, value: Value) -> Result {
        let call = self.kernel()?;
        let mut attributes = call.attributes.clone();
        attributes.insert(id, value);
        self.replace(call.with(attributes)?)
    }

    /// Gives a kernel node the attributes of another of the same context.
    pub fn copy_attributes(&self, from: &Self) -> Result {
        let (to, from) = (self.kernel()?, from.kernel()?);
        if to.function.module.context.id != from.function.module.context.id {
            return Err(Error::InvalidValue);
        }
        self.replace(to.with_attributes_of(&from)?)
    }
}
