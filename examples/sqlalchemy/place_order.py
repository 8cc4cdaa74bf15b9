"""Store an order and its mail in one transaction: python place_order.py ADDRESS [--fail]"""

import os
import sys

from sqlalchemy import create_engine, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from outboxd_client import enqueue


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "example_orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    address: Mapped[str]


engine = create_engine(make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))
Base.metadata.create_all(engine)

with Session(engine) as session, session.begin():
    order = Order(address=sys.argv[1])
    session.add(order)
    session.flush()  # This gives the order its ID.

    message = {"to": order.address, "subject": f"Order {order.id}", "text": "Thank you for your order."}
    enqueue(session, message, key=f"order:{order.id}")

    if "--fail" in sys.argv:
        sys.exit("Rolled back: there is no order, and no mail.")
print("Committed. outboxd will send the mail.")
