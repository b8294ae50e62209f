"""Three trips in a temporary directory: one commits, one fails, and one is the best of a race.

A booking is made at once, and cancelled unless its transaction commits. A mail cannot be taken
back, so it waits for the commit.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import shadowfs

PRICES = {"LH1": 120, "AF2": 150, "BA3": 210, "FR4": 60, "AZ5": 140, "Adlon": 300, "Roma": 90}

# They stand for a booking service and a mail server.
bookings: dict[str, str] = {}  # By idempotency key, so that a retry books nothing twice.
cancelled: list[str] = []
outbox: list[str] = []


class SoldOut(Exception):
    pass


def book(item: str, idempotency_key: str) -> int:
    if item not in PRICES:
        raise SoldOut(f"{item} is sold out")
    bookings[idempotency_key] = item
    return PRICES[item]


def cancel(price: int | None, idempotency_key: str) -> None:
    """It may run twice, or for a call that never arrived."""
    if item := bookings.pop(idempotency_key, None):
        cancelled.append(item)


def send_email(subject: str) -> None:
    outbox.append(subject)


def trip(city: str, flight: str, hotel: str) -> Callable[[shadowfs.Transaction], int]:
    def plan(txn: shadowfs.Transaction) -> int:
        price: int = txn.call(book, item=flight)
        txn.write_text(f"{city}.txt", f"{flight}, {hotel}")
        txn.call(send_email, subject=f"{city} by {flight}")
        price += txn.call(book, item=hotel)
        return price

    return plan


def show(root: Path) -> None:
    print("   booked:", sorted(bookings.values()))
    print("   mails: ", outbox)
    print("   files: ", {path.name: path.read_text() for path in sorted(root.glob("*.txt"))})


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, shadowfs.Workspace(root := Path(folder)) as ws:
        ws.tool(effect="compensated", compensate=cancel, harmless=SoldOut)(book)
        ws.tool(effect="buffered")(send_email)

        print("1. A trip commits, and then its mail leaves.")
        ws.atomically(trip("Berlin", "LH1", "Adlon"))
        show(root)

        print("2. A trip fails after its flight was booked and its mail asked for.")
        try:
            ws.atomically(trip("Paris", "AF2", "Ritz"))
        except SoldOut as error:
            print(f"   {error}; cancelled: {cancelled}")
        show(root)

        print("3. Three trips are tried side by side, and only the cheapest stays.")
        branches = [trip("Rome", flight, "Roma") for flight in ("BA3", "FR4", "AZ5")]
        print("   price: ", ws.speculate(branches, choose=lambda price: -price))
        show(root)


if __name__ == "__main__":
    main()
