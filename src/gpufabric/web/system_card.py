"""A card that hands over a system: as a file, and to the Plan page."""

from gpufabric.importers.system_files.write import system_file_text
from gpufabric.topology.system import System
from gpufabric.views.report import Block
from gpufabric.web.address import query_of
from gpufabric.web.answer import AnswerCard, Download, Hyperlink
from gpufabric.web.machine_controls import PASTED


def system_card(title: str, system: System, file_name: str, blocks: tuple[Block, ...]) -> AnswerCard:
    text = system_file_text(system)
    plan = Hyperlink("Plan a model on it", f"/?{query_of({'system': PASTED, 'capture': text})}")
    return AnswerCard(title, blocks, download=Download(file_name, text), onward=plan)
