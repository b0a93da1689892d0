"""Pictures of a typed network. What a loop or a block writes is drawn once."""

from pipeline.compiler.drawing.formats import mermaid, svg
