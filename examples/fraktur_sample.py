"""Copy the 834 lines that the fine-tuning guide uses from the Archiscribe corpus: 22 lines at most from 38 books.

    python examples/fraktur_sample.py TRANSCRIPTIONS OUTPUT_DIR

TRANSCRIPTIONS is that folder of github.com/jbaiter/archiscribe-corpus (Johannes Baiter and volunteers, CC BY 4.0).
"""

import argparse
import shutil
import sys
from pathlib import Path

LINES_PER_BOOK = 22
BOOKS = """
    abrisseinerverg00krgoog agmeissnerssmmt12meisgoog allgemeinekultu12rhyngoog allgemeineliter20unkngoog
    archivfrbuchgew02buchgoog aristotelesstaa01arisgoog blumenleseausde00mlgoog bub_gb_53ZEAAAAcAAJ
    bub_gb_8LxaAAAAcAAJ bub_gb_HF46AAAAcAAJ bub_gb_HT9EAAAAcAAJ bub_gb_O6sWAAAAQAAJ bub_gb_UXdKAAAAcAAJ
    bub_gb_byE8AQAAIAAJ bub_gb_nL5FAAAAcAAJ bub_gb_saYPAAAAQAAJ daslgenlustspie00benegoog derirrthumbeini00leongoog
    derurevangelist00wilkgoog deutschekolonia00unkngoog dieforstlichenv02hagegoog dieneueredeutsc03gelzgoog
    dienrnbergerdic00tittgoog europischesitte02fockgoog festredezurfnfh00fiscgoog geistundkrperin00reclgoog
    gesammelteschri10brgoog geschichtederer00persgoog geschichtederju00brangoog geschichtederre06kerzgoog
    goethebriefeaus00unkngoog grosseunterrich00lindgoog ideenzueinerphi00schegoog jenaischeallgem05unkngoog
    kurzgefassteges00risgoog smmtlicheschrif10schigoog weltgelchichte00altegoog westerwldisches01schmgoog
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("transcriptions", type=Path)
    parser.add_argument("output_dir", type=Path)
    options = parser.parse_args()

    images = []
    for book in BOOKS.split():
        lines = sorted(options.transcriptions.glob(f"*/{book}_*.png"))
        if not lines:
            sys.exit(f"{options.transcriptions} has no lines of {book}. Name the corpus's `transcriptions` folder.")
        images += lines[:LINES_PER_BOOK]

    options.output_dir.mkdir(parents=True, exist_ok=True)
    for image in images:
        for file in (image, image.with_suffix(".txt")):
            shutil.copyfile(file, options.output_dir / file.name)
    print(f"Copied {len(images)} lines to {options.output_dir}")


if __name__ == "__main__":
    main()
