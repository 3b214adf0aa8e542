"""From audio to events and a verdict. There is no socket, thread or `await` here."""
