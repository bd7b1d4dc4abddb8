"""A program that was derived rather than read, dressed as a model so that any back end can run it."""

from showgrad.derive.derivation import Derivation
from showgrad.derive.model import Model
from showgrad.derive.program import Program
from showgrad.derive.reading.function import Reading
from showgrad.derive.signature import Signature, Spec
from showgrad.derive.steps import Rewrite


class _DerivedModel(Model):
    def __init__(self, origin: Model, what: str, program: Program) -> None:
        self.name, self.doc = f"{what}_of_{origin.name}", ""
        self.written, self.constants = origin.written, origin.constants
        self.specs = {each.name: origin.specs.get(each.name, Spec(each.shape)) for each in program.inputs}
        signature = Signature(self.specs, program)
        signature.requirements, signature.skips = origin.signature.requirements, origin.signature.skips
        self._read = Reading(program, signature, True, None, origin.written)


class Derived(Derivation):
    """Its kernel returns the program's outputs as a tuple. The program is already in the form to evaluate."""

    def __init__(self, origin: Model, what: str, program: Program) -> None:
        super().__init__(_DerivedModel(origin, what, program), wrt=())

    @property
    def _stabilised(self) -> tuple[Program, tuple[Rewrite, ...]]:
        return self.model.program, ()

    @property
    def evaluated(self) -> Program:
        return self.model.program
