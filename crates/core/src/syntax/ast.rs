//! The parsed form of shell text. Every node that can be rewritten carries its exact byte span.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

pub type Span = Range<usize>;
pub type Script = Vec<Statement>;

/// Pipelines joined by `&&` and `||`.
#[derive(Debug)]
pub struct Statement {
    pub first: Pipeline,
    pub rest: Vec<(Connector, Pipeline)>,
    pub background: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Connector {
    And,
    Or,
}

#[derive(Debug)]
pub struct Pipeline {
    pub negated: bool,
    pub commands: Vec<Command>,
}

#[derive(Debug)]
pub struct Command {
    pub form: Form,
    pub redirects: Vec<Redirect>,
    pub span: Span,
}

#[derive(Debug)]
pub enum Form {
    Simple {
        assignments: Vec<Assignment>,
        words: Vec<Word>,
    },
    Group(Script),
    Subshell(Script),
    If {
        branches: Vec<(Script, Script)>,
        otherwise: Script,
    },
    /// `while` and `until`.
    Loop {
        condition: Script,
        body: Script,
    },
    /// `for` and `select`. `exhaustive` says that the body runs once for each word, in order.
    For {
        name: String,
        words: Option<Vec<Word>>,
        exhaustive: bool,
        body: Script,
    },
    Case {
        subject: Word,
        arms: Vec<(Vec<Word>, Script)>,
    },
    /// `[[ ]]` and `(( ))`, which matter only for the substitutions inside them.
    Test(Vec<Word>),
    Function {
        name: Vec<u8>,
        body: Rc<Command>,
    },
    Coprocess(Box<Command>),
}

#[derive(Debug)]
pub struct Assignment {
    pub name: String,
    pub subscript: Option<Vec<Part>>,
    pub append: bool,
    pub value: Word,
}

#[derive(Debug)]
pub struct Redirect {
    /// `None` for the operator's default descriptor; `{name}>` is a descriptor that nothing else uses.
    pub descriptor: Option<u32>,
    pub target: Target,
    pub span: Span,
}

#[derive(Debug)]
pub enum Target {
    File(Access, Word),
    /// `>&WORD` and `<&WORD`. A word that is not a descriptor names a file to truncate.
    Duplicate {
        output: bool,
        word: Word,
    },
    HereString(Word),
    /// Filled in when the parser reaches the end of the operator's line.
    HereDocument(Rc<OnceCell<Word>>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Truncate,
    /// `>>` and `<>`, which leave what is there.
    Extend,
}

#[derive(Debug, Clone, Default)]
pub struct Word {
    /// Most words have one part.
    pub parts: SmallVec<[Part; 1]>,
    pub span: Span,
}

/// The quoting in force at a byte, which decides how new text must be written there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    Bare,
    Single,
    Double,
    AnsiC,
    LiteralHere,
    ExpandingHere,
    Backticks,
}

#[derive(Debug, Clone)]
pub enum Part {
    /// Bytes of the source that stand for themselves.
    Text(Span, Quoting),
    /// An escape sequence, and the bytes that it stands for.
    Escape(Span, Quoting, Vec<u8>),
    /// Text made by brace expansion, which has no place in the source.
    Generated(Vec<u8>),
    /// Marks where the quoted expansion just before it was written.
    Expanded(Span, Quoting),
    Parameter(Rc<Parameter>),
    Substitution {
        script: Rc<Script>,
        quoted: bool,
    },
    /// The still unparsed text between backticks.
    Backticks {
        text: Rc<Vec<Part>>,
        quoted: bool,
    },
    Process {
        script: Rc<Script>,
        output: bool,
    },
    Array(Rc<Vec<Word>>),
    /// Something whose value is not modelled, such as arithmetic, with the parts nested in it.
    Opaque(Rc<Vec<Part>>),
    /// A substitution in a here-document that does not parse. The shell finds out only when it runs.
    Unparsed(Span),
}

#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    pub subscript: Option<Vec<Part>>,
    pub operation: Option<(Operator, Vec<Part>)>,
    pub quoted: bool,
    pub braced: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operator {
    /// `-` and `=`; with a colon, an empty value counts as unset.
    Default {
        colon: bool,
        assign: bool,
    },
    Alternative {
        colon: bool,
    },
    Require,
    TrimStart {
        longest: bool,
    },
    TrimEnd {
        longest: bool,
    },
}
