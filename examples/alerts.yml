# Prometheus alert rules for a service that uses Minos. Set the thresholds to suit it.
groups:
  - name: minos
    rules:
      - alert: MinosCallsFail
        expr: |
          sum(rate(gen_ai_client_operation_duration_seconds_count{error_type!=""}[5m]))
            / sum(rate(gen_ai_client_operation_duration_seconds_count[5m])) > 0.02
        for: 5m
        annotations:
          summary: More than 2% of decisions fail, after retries and fallbacks.
      - alert: MinosProviderFails
        expr: |
          sum by (gen_ai_provider_name) (rate(minos_attempts_total{error_type=~"Server|Overloaded|Network|Timeout"}[5m]))
            / sum by (gen_ai_provider_name) (rate(minos_attempts_total[5m])) > 0.1
        for: 5m
        annotations:
          summary: More than 10% of attempts at one provider fail, though callers may not notice.
      - alert: MinosCircuitOpen
        expr: max by (gen_ai_provider_name) (minos_circuit_state) > 0
        for: 2m
        annotations:
          summary: A provider is being passed over.
      - alert: MinosLimiterIsSlow
        expr: |
          histogram_quantile(0.95, sum by (le) (rate(minos_limiter_wait_seconds_bucket[5m]))) > 1
        for: 10m
        annotations:
          summary: One attempt in twenty waits over a second for its permit.
      - alert: MinosSpendsFast
        expr: sum(increase(minos_usage_cost_total[1h])) > 5
        annotations:
          summary: Over 5 dollars were spent in an hour.
      - alert: MinosIsUnsure
        expr: |
          sum by (minos_question_name) (rate(minos_answer_certainty_bucket{le="0.6"}[1h]))
            / sum by (minos_question_name) (rate(minos_answer_certainty_count[1h])) > 0.3
        for: 30m
        annotations:
          summary: Over 30% of one question's answers are unsure, so its inputs may have drifted.
