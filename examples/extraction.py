"""Typed extraction over a batch, with a check that sends wrong sums back to the model.

Serve it with `runlane worker examples.extraction`, then send the batch with `python -m examples.extraction`.
Run both from the repository's root, with one RUNLANE_REDIS_URL. The worker needs RUNLANE_MODEL and its key.
"""

from datetime import date
from decimal import Decimal

from pydantic import BaseModel

from runlane import Agent, Client

DOCUMENTS = [
    "Invoice A-101, due 1 March 2030. Two teapots, 48.00. Postage, 4.50. To pay: 52.50.",
    "B-7 | filters 9.90 | descaler 6.10 | total 16.00 | paid in advance",
    "Please settle C-33 by 2030-04-15: 120.00 for the kettle repair, nothing else.",
]


class Line(BaseModel):
    description: str
    amount: Decimal


class Invoice(BaseModel):
    number: str
    due: date | None
    lines: list[Line]
    total: Decimal


def adds_up(invoice: Invoice) -> None:
    if (added := sum(line.amount for line in invoice.lines)) != invoice.total:
        raise ValueError(f"the lines add up to {added}, but the total is {invoice.total}")


extract = Agent(
    "extract_invoice",
    "Extract the invoice from the text. Use null for a due date that is not given.",
    output=Invoice,
    validators=[adds_up],
)


def main() -> None:
    # Sent again under the same name, a batch adds only what is missing, so the script can be restarted.
    batch = Client().send_many(extract, DOCUMENTS, group="invoices")
    batch.retry_failed()
    for invoice in batch.results():
        print(invoice.number, invoice.due or "-", invoice.total)


if __name__ == "__main__":
    main()
