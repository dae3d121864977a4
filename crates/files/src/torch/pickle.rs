//! Python's pickle format, protocols 2 to 5, read as data.
//!
//! A pickle is a program for a stack machine. Python runs the functions that it names; here a call is
//! only recorded. The instructions have the names that Python's `pickletools` gives them.

use std::collections::HashMap;
use std::io::{self, Read, Take};

use crate::Fault;

/// The longest pickle. Tensors' values lie outside it.
pub const MAX_LEN: u64 = 100_000_000;

/// The most instructions, each of which makes at most one object. A tensor takes about 32.
const MAX_STEPS: usize = 1 << 22;

/// A longer string is not kept, since a pickle can use one string any number of times.
pub const MAX_TEXT: usize = 1024;

/// An object's place in its pickle. Objects refer to each other by these, so cycles and depth are harmless.
pub type Id = usize;

pub enum Object {
    None,
    Int(i64),
    Text(String),
    /// A tuple or a list.
    Sequence(Vec<Id>),
    /// A `dict` or an `OrderedDict`: keys and values in turn.
    Dict(Vec<Id>),
    /// A function or a class, as `module.name`.
    Global(String),
    /// A function or a class, and the tuple of its arguments.
    Call(Id, Id),
    /// A reference to something outside the pickle.
    Persistent(Id),
    /// Anything that plays no part in describing a tensor.
    Other,
}

pub struct Pickle {
    pub objects: Vec<Object>,
    pub root: Id,
}

impl Pickle {
    /// Reads one pickle, and not a byte more.
    pub fn read(reader: impl Read) -> Result<Self, Fault> {
        let mut unpickler = Unpickler {
            reader: reader.take(MAX_LEN),
            steps: 0,
            objects: Vec::new(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
        };
        loop {
            match unpickler.next_byte()? {
                b'.' => return Ok(Self { root: unpickler.pop()?, objects: unpickler.objects }), // STOP
                instruction => unpickler.run(instruction)?,
            }
        }
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self.objects[id] { Some(text) } else { None }
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        if let Object::Global(name) = &self.objects[id] { Some(name) } else { None }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Object::Int(int) = self.objects[id] { int.try_into().ok() } else { None }
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Some(items) } else { None }
    }

    pub fn dict(&self, id: Id) -> Option<&[[Id; 2]]> {
        if let Object::Dict(items) = &self.objects[id] { Some(items.as_chunks().0) } else { None }
    }
}

struct Unpickler<R> {
    reader: Take<R>,
    steps: usize,
    objects: Vec<Object>,
    stack: Vec<Id>,
    /// The heights of the stack at which open lists of items start.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl<R: Read> Unpickler<R> {
    fn run(&mut self, instruction: u8) -> Result<(), Fault> {
        match instruction {
            0x80 => self.skip(1)?,                         // PROTO
            0x95 => self.skip(8)?,                         // FRAME
            b'(' => self.marks.push(self.stack.len()),     // MARK
            b'0' | b'b' => _ = self.pop()?,                // POP; BUILD, which only sets attributes
            b'1' | 0x90 => _ = self.pop_marked()?,         // POP_MARK, ADDITEMS
            b'q' => self.memo_put(Some(1))?,               // BINPUT
            b'r' => self.memo_put(Some(4))?,               // LONG_BINPUT
            0x94 => self.memo_put(None)?,                  // MEMOIZE
            b'h' => self.memo_get(1)?,                     // BINGET
            b'j' => self.memo_get(4)?,                     // LONG_BINGET
            b'a' => self.extend(|this| this.pop_many(1))?, // APPEND
            b's' => self.extend(|this| this.pop_many(2))?, // SETITEM
            b'e' | b'u' => self.extend(Self::pop_marked)?, // APPENDS, SETITEMS
            _ => {
                let object = self.make(instruction)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(())
    }

    /// Runs an instruction that puts a new object on the stack.
    fn make(&mut self, instruction: u8) -> Result<Object, Fault> {
        Ok(match instruction {
            b'N' => Object::None,                                                             // NONE
            0x88 | 0x89 | 0x8f => Object::Other, // NEWTRUE, NEWFALSE, EMPTY_SET
            b'K' => Object::Int(self.uint(1)? as i64), // BININT1
            b'M' => Object::Int(self.uint(2)? as i64), // BININT2
            b'J' => Object::Int((self.uint(4)? as i32).into()), // BININT
            0x8a => self.long()?,                // LONG1
            b'G' => self.skip(8).map(|()| Object::Other)?, // BINFLOAT
            0x8c | b'U' => self.text(1)?,        // SHORT_BINUNICODE, SHORT_BINSTRING
            b'X' | b'T' => self.text(4)?,        // BINUNICODE, BINSTRING
            b'C' => self.blob(1)?,               // SHORT_BINBYTES
            b'B' | 0x8b => self.blob(4)?,        // BINBYTES, LONG4
            0x96 => self.blob(8)?,               // BYTEARRAY8
            b')' | b']' => Object::Sequence(Vec::new()), // EMPTY_TUPLE, EMPTY_LIST
            0x85..=0x87 => Object::Sequence(self.pop_many(usize::from(instruction - 0x84))?), // TUPLE1 to 3
            b't' => Object::Sequence(self.pop_marked()?), // TUPLE
            0x91 => self.pop_marked().map(|_| Object::Other)?, // FROZENSET
            b'}' => Object::Dict(Vec::new()),    // EMPTY_DICT
            b'c' => Object::Global([self.line()?, self.line()?].join(".")), // GLOBAL
            0x93 => self.stack_global()?,        // STACK_GLOBAL
            b'R' | 0x81 => self.call()?,         // REDUCE, NEWOBJ
            0x92 => self.pop_many(3).map(|_| Object::Other)?, // NEWOBJ_EX
            b'Q' => Object::Persistent(self.pop()?), // BINPERSID
            _ => return Err(Fault::PickleSyntax),
        })
    }

    fn call(&mut self) -> Result<Object, Fault> {
        let (arguments, function) = (self.pop()?, self.pop()?);
        Ok(match (&self.objects[function], &self.objects[arguments]) {
            (Object::Global(name), Object::Sequence(items))
                if name == "collections.OrderedDict" && items.is_empty() =>
            {
                Object::Dict(Vec::new())
            }
            _ => Object::Call(function, arguments),
        })
    }

    fn stack_global(&mut self) -> Result<Object, Fault> {
        let (name, module) = (self.pop()?, self.pop()?);
        let (Object::Text(module), Object::Text(name)) = (&self.objects[module], &self.objects[name]) else {
            return Err(Fault::PickleSyntax);
        };
        // The copy counts against the limit on steps, as if the name had been spelled out.
        self.steps += module.len() + name.len();
        Ok(Object::Global(format!("{module}.{name}")))
    }

    /// Adds items to the list or dict below them. Those of any other class are of no interest.
    fn extend(&mut self, pop: impl FnOnce(&mut Self) -> Result<Vec<Id>, Fault>) -> Result<(), Fault> {
        let (more, top) = (pop(self)?, self.top()?);
        if let Object::Sequence(items) | Object::Dict(items) = &mut self.objects[top] {
            items.extend(more);
        }
        Ok(())
    }

    /// Stores the top of the stack in the memo, under a number of `width` bytes or the next free one.
    fn memo_put(&mut self, width: Option<usize>) -> Result<(), Fault> {
        let number = width.map_or(Ok(self.memo.len() as u64), |width| self.uint(width))?;
        self.memo.insert(number, self.top()?);
        Ok(())
    }

    fn memo_get(&mut self, width: usize) -> Result<(), Fault> {
        let number = self.uint(width)?;
        self.stack.push(*self.memo.get(&number).ok_or(Fault::PickleSyntax)?);
        Ok(())
    }

    fn top(&self) -> Result<Id, Fault> {
        self.stack.last().copied().ok_or(Fault::PickleSyntax)
    }

    fn pop(&mut self) -> Result<Id, Fault> {
        self.stack.pop().ok_or(Fault::PickleSyntax)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>, Fault> {
        let start = self.stack.len().checked_sub(count).ok_or(Fault::PickleSyntax)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>, Fault> {
        let count = self.marks.pop().and_then(|start| self.stack.len().checked_sub(start));
        self.pop_many(count.ok_or(Fault::PickleSyntax)?)
    }

    /// An integer in two's complement, after its length.
    fn long(&mut self) -> Result<Object, Fault> {
        Ok(match self.uint(1)? {
            0 => Object::Int(0),
            len @ 1..=8 => {
                let unused = 64 - 8 * len;
                Object::Int(((self.uint(len as usize)? << unused) as i64) >> unused)
            }
            len => self.skip(len).map(|()| Object::Other)?,
        })
    }

    /// A string, after a length of `width` bytes.
    fn text(&mut self, width: usize) -> Result<Object, Fault> {
        let len = self.uint(width)?;
        if len > MAX_TEXT as u64 {
            return self.skip(len).map(|()| Object::Other);
        }
        let mut bytes = vec![0; len as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8(bytes).map_or(Object::Other, Object::Text))
    }

    /// Bytes of no interest, after a length of `width` bytes.
    fn blob(&mut self, width: usize) -> Result<Object, Fault> {
        let len = self.uint(width)?;
        self.skip(len).map(|()| Object::Other)
    }

    fn line(&mut self) -> Result<String, Fault> {
        let mut line = String::new();
        while line.len() <= MAX_TEXT {
            match self.next_byte()? {
                b'\n' => return Ok(line),
                byte => line.push(byte.into()),
            }
        }
        Err(Fault::PickleSyntax)
    }

    fn next_byte(&mut self) -> Result<u8, Fault> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(Fault::TooMany { what: "pickle instructions", limit: MAX_STEPS });
        }
        Ok(self.uint(1)? as u8)
    }

    fn uint(&mut self, width: usize) -> Result<u64, Fault> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Fault> {
        self.reader.read_exact(bytes).map_err(|error| match self.reader.limit() {
            0 => Fault::TooMany { what: "bytes of pickle", limit: MAX_LEN as usize },
            _ => Fault::in_header(error),
        })
    }

    /// If the pickle ends early, the next instruction finds out.
    fn skip(&mut self, len: u64) -> Result<(), Fault> {
        io::copy(&mut self.reader.by_ref().take(len), &mut io::sink())?;
        Ok(())
    }
}
