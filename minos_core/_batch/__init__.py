"""Many rows through one pipeline: when each starts, how it is retried, and when to stop.

One row through an outage:

1. `Loop._start_row` makes the row's flow, with the row and the `Pacer` in its record.
2. At the gate, `ProviderState.attempt` takes a permit from the provider's limiter and sends. A
   502 comes back, and `Health.failed` starts a `FailureStreak`.
3. `Retries` asks the `Pacer` for a policy, which uses one of the row's retries and gives a delay.
   Until it ends, the row no longer counts towards the concurrency (up to 256 such rows), so the
   loop starts another.
4. A second row fails, so the streak is taken for an outage. The limiter spaces attempts further
   and further apart. Retries go one at a time, while new rows still start. No failure in an
   outage uses a retry.
5. The failures could also be a block of bad rows. So `Backlog.further_on` skips ahead by 1, 4, 16
   and more rows. With nowhere further to look, and after 1.5 s of failures, one *test request*
   asks the same questions about a harmless text.
6. The streak ends when an attempt that started after its first failure gets an answer, or a final
   reply such as a 400. The waiting rows are then sent at the normal pace.
7. If `patience` runs out first (60 s, or 4 s if the provider has never answered), one more test
   request is sent. If that fails too, the provider is *given up*: rows get its last error without
   a request. One row a second is still sent as a *probe*, and its success resumes the batch.

A row that fails while others succeed is a bad row, and gets only its retries. Before the last one
it waits for *proof of life*: an answer to some attempt that started after the row last failed.
That way an outage that only one row meets is not mistaken for a bad row.

Patience is a quarter longer while the errors are 429s, so that a per-minute limit can reset, and
waits that the server asks for do not count. Bad rows alone can open a `CircuitBreaker`, so a
batch sends through a circuit that it opened, until a test request fails too.

With a fallback:

`Pacer.ask_with_fallbacks` puts the routes in the row's record. Such a row skips steps 5 and 7,
and does not wait for proof of life unless it gets 429s.

1. After 0.3 s of outage the provider is *passed over*. For 429s, which mean only that the batch
   should slow down, that takes 1.25 times the patience. Rows then get its error at once, so the
   fallback stage asks the next provider.
2. A batch ignores the `cooldown` of `Fallback`. A new row probes the provider every 1 to 30 s,
   and an answer brings the batch back.
3. The last provider has no fallback, so it is waited for as above.
4. If it fails, a row that left its provider early makes a *second pass*, unless its deadline or
   its budget is spent. This time it waits for each provider. It is not sent again to a fallback
   that has rejected it.
"""
