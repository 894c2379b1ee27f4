"""Three typed questions about a support message. The other examples import `Ticket` from here."""

from enum import Enum

from minos_core import Questions, choice, noul, score


class Team(Enum):
    BILLING = "payments, invoices and refunds"
    TECHNICAL = "bugs, outages and integrations"
    SALES = "prices, plans and upgrades"


class Mood(Enum):
    ANNOYED = "The customer is annoyed or angry."
    CALM = "The customer is calm."
    PLEASED = "The customer is pleased or grateful."


class Ticket(Questions):
    is_urgent = noul("Is this urgent?")
    team = choice("Which team should handle this?", Team)
    mood = score("How does the customer feel?", Mood)
