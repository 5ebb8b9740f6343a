# The bundled spec with one row changed: a person approves every batch before it runs.

# Every decision of the agent loop. This table is what runs, and what is verified, drawn and replayed.
#
# A row takes `event` in the state `from` if all its guards (`when`) hold, does its actions (`do`) and
# goes to `to`, or stays if there is none. The first matching row wins. After each row the core raises
# `next`, until no row takes it. docs/reference/specs.md lists the events, guards and actions.
version: 1
initial: Ready
states:
  - Ready           # the start, and the only way to a model call
  - AwaitingModel
  - Streaming
  - Summarizing     # a model call, with no tools, that sums up what is dropped
  - BackingOff      # the countdown to a retry
  - Paused          # waiting for a person
  - ExecutingTools
  - Nudged
  - Reprompting
  - Terminated

transitions:
  # The budget gate: the run's budgets, then those of this stay in a phase.
  - {from: Ready, event: next, when: [iterations_spent], to: Terminated, do: [finish_max_iterations]}
  - {from: Ready, event: next, when: [tokens_spent], to: Terminated, do: [finish_token_budget]}
  - {from: Ready, event: next, when: [time_spent], to: Terminated, do: [finish_max_duration]}
  - {from: Ready, event: next, when: [dollars_spent], to: Terminated, do: [finish_cost_budget]}
  - {from: Ready, event: next, when: [last_turn_over], to: Terminated, do: [finish_cancelled]}
  - {from: Ready, event: next, when: [spent_phase_leads_on], do: [leave_spent_phase]}
  - {from: Ready, event: next, when: [stay_iterations_spent], to: Terminated, do: [finish_max_iterations]}
  - {from: Ready, event: next, when: [stay_tokens_spent], to: Terminated, do: [finish_token_budget]}
  - {from: Ready, event: next, when: [stay_time_spent], to: Terminated, do: [finish_max_duration]}
  - {from: Ready, event: next, when: [stay_dollars_spent], to: Terminated, do: [finish_cost_budget]}
  - {from: Ready, event: next, when: [summary_due], to: Summarizing, do: [summarize]}
  - {from: Ready, event: next, to: AwaitingModel, do: [deliver_steering, call_model]}

  # The model call.
  - {from: AwaitingModel, event: first_chunk, to: Streaming}
  - {from: [AwaitingModel, Streaming], event: failed, when: [wait_outlasts_budget, can_fall_back], to: Ready, do: [fall_back]}
  - {from: [AwaitingModel, Streaming], event: failed, when: [wait_outlasts_budget], to: Terminated, do: [finish_error]}
  - {from: [AwaitingModel, Streaming], event: failed, when: [can_retry], to: BackingOff, do: [back_off]}
  - {from: [AwaitingModel, Streaming], event: failed, when: [context_overflowed, can_compact], to: Ready, do: [compact]}
  - {from: [AwaitingModel, Streaming], event: failed, when: [stream_repeats, not_yet_corrected], to: Nudged, do: [correct]}
  - {from: [AwaitingModel, Streaming], event: failed, when: [can_fall_back], to: Ready, do: [fall_back]}
  - {from: [AwaitingModel, Streaming], event: failed, to: Terminated, do: [finish_error]}
  - {from: BackingOff, event: retry_due, to: Ready}
  - {from: BackingOff, event: retry_cancelled, to: Terminated, do: [finish_error]}
  - {from: [Streaming, Summarizing], event: overspent, when: [dollars_spent], to: Terminated, do: [finish_cost_budget]}
  - {from: [Streaming, Summarizing], event: overspent, to: Terminated, do: [finish_token_budget]}

  # A request that would pass the size set for compaction is not sent. It is shortened, once.
  - {from: AwaitingModel, event: oversized, when: [summary_wanted], to: Ready, do: [plan_summary]}
  - {from: AwaitingModel, event: oversized, to: Ready, do: [prune]}
  - {from: Summarizing, event: summarized, to: Ready, do: [keep_summary]}
  - {from: Summarizing, event: failed, to: Ready, do: [prune]}

  # The reply. It is on record once `received`, and acted on once the hooks have seen it: `replied`.
  - {from: Streaming, event: received, do: [review_reply]}
  - {from: Streaming, event: replied, when: [model_refused], to: Terminated, do: [finish_refused]}
  - {from: Streaming, event: replied, when: [has_runnable_calls], to: Paused, do: [judge_calls, hold_calls, ask]}
  - {from: Streaming, event: replied, when: [has_calls], to: ExecutingTools, do: [judge_calls, run_tools]}
  - {from: Streaming, event: replied, when: [output_cut], to: Terminated, do: [finish_truncated]}
  - {from: Streaming, event: replied, when: [asked_to_continue], to: Ready}
  - {from: Streaming, event: replied, when: [reply_unusable, not_yet_corrected], to: Nudged, do: [correct]}
  - {from: Streaming, event: replied, when: [reply_unusable, can_fall_back], to: Nudged, do: [fall_back, correct]}
  - {from: Streaming, event: replied, when: [reply_unusable], to: Terminated, do: [finish_error]}
  - {from: Streaming, event: replied, when: [steering_queued], to: Ready}
  - {from: Streaming, event: replied, when: [may_not_finish], to: Nudged, do: [send_back, score_answer]}
  - {from: Streaming, event: replied, when: [follow_up_queued], to: Ready, do: [deliver_follow_up]}
  - {from: Streaming, event: replied, when: [answer_invalid], to: Nudged, do: [reject_answer, score_answer]}
  - {from: Streaming, event: replied, to: Terminated, do: [finish_completed]}

  # The tools.
  - {from: Paused, event: decided, to: ExecutingTools, do: [apply_decisions, run_tools]}
  - {from: Paused, event: unattended, do: [suspend]}
  - {from: ExecutingTools, event: ruled, when: [awaits_verdict, rule_refuses], do: [refuse_call, run_tools]}
  - {from: ExecutingTools, event: ruled, when: [awaits_verdict, approval_missing], do: [hold_call]}
  - {from: ExecutingTools, event: ruled, when: [awaits_verdict], do: [start_call]}
  - {from: ExecutingTools, event: check_failed, when: [call_is_open], do: [deny_call, run_tools]}
  - {from: ExecutingTools, event: tool_done, when: [call_is_open], do: [record_result, run_tools]}
  - {from: ExecutingTools, event: amended, when: [call_is_open], do: [judge_again, run_tools]}
  - {from: ExecutingTools, event: call_waits, when: [call_is_open], do: [note_waiting]}
  - {from: ExecutingTools, event: call_paused, when: [call_is_open], do: [pause_call]}
  - {from: ExecutingTools, event: spent}
  - {from: ExecutingTools, event: counted}
  - {from: ExecutingTools, event: next, when: [finish_due], to: Terminated, do: [change_phase, finish_completed]}
  - {from: ExecutingTools, event: next, when: [move_due], do: [change_phase, run_tools]}
  - {from: ExecutingTools, event: next, when: [held_up_by_approval], to: Paused, do: [ask]}
  - {from: ExecutingTools, event: next, when: [all_answered, not_yet_scored], do: [score_batch]}
  - {from: ExecutingTools, event: scored, do: [note_score]}

  # The ladder.
  - {from: ExecutingTools, event: next, when: [stop_due], to: Terminated, do: [finish_tool_loop]}
  - {from: ExecutingTools, event: next, when: [reprompt_due], to: Reprompting, do: [reprompt]}
  - {from: ExecutingTools, event: next, when: [nudge_due], to: Nudged, do: [nudge]}
  - {from: ExecutingTools, event: next, when: [batch_scored], to: Ready}
  - {from: Nudged, event: next, when: [answer_sent_back, stop_due], to: Terminated, do: [finish_tool_loop]}
  - {from: Nudged, event: next, when: [answer_sent_back, reprompt_due], to: Reprompting, do: [reprompt]}
  - {from: Nudged, event: next, when: [answer_sent_back, nudge_due], to: Ready, do: [nudge]}
  - {from: [Nudged, Reprompting], event: next, to: Ready}

  # Input from outside. Ready takes it too, because a run rests there before its first `next`.
  - {from: &waiting [Ready, AwaitingModel, Streaming, Summarizing, BackingOff, Paused, ExecutingTools], event: steer, do: [queue_steering]}
  - {from: *waiting, event: follow_up, do: [queue_follow_up]}
  - {from: *waiting, event: clear, do: [clear_queues]}
  - {from: *waiting, event: switch_retry, do: [switch_retry]}
  - {from: *waiting, event: wind_down, do: [mark_last_turn]}
  - {from: *waiting, event: cancel, to: Terminated, do: [finish_cancelled]}
  - {from: *waiting, event: stop, to: Terminated, do: [finish_stopped]}
  - {from: *waiting, event: hook_failed, to: Terminated, do: [finish_error]}
  - {from: [Ready, AwaitingModel, Streaming, Summarizing, BackingOff, ExecutingTools], event: deadline, to: Terminated, do: [finish_max_duration]}

  # Resuming: whatever was under way when the process ended is gone, and calls under new guards are judged again.
  - {from: Ready, event: recovered, do: [begin]}
  - {from: Streaming, event: recovered, when: [reply_received], do: [review_reply]}
  - {from: [AwaitingModel, Streaming, Summarizing, BackingOff], event: recovered, to: Ready}
  - {from: Paused, event: recovered, do: [ask]}
  - {from: ExecutingTools, event: recovered, do: [recover_calls, run_tools]}

# Events that change nothing when no row takes them. So does, in every state, a late result: one whose
# operation id is no longer the current one.
ignored:
  - {from: [Ready, AwaitingModel, Streaming, Summarizing, Paused, ExecutingTools], event: retry_cancelled}
  - {from: [AwaitingModel, Streaming, Summarizing, BackingOff, Paused, ExecutingTools], event: next}
  - {from: [Paused, ExecutingTools], event: [tool_done, check_failed, amended, call_waits, call_paused, ruled]}   # duplicates
  - {from: Paused, event: deadline}
  - from: Terminated
    event: [next, first_chunk, received, replied, failed, overspent, retry_due, retry_cancelled, decided,
            unattended, tool_done, check_failed, amended, call_waits, spent, scored, steer, follow_up, clear,
            switch_retry, wind_down, cancel, stop, hook_failed, deadline, recovered, ruled, counted,
            oversized, summarized, call_paused]

# Events that only a faulty host could send. They raise an error that names the state and the event.
illegal:
  - {from: [Ready, Streaming, Summarizing, BackingOff, Paused, ExecutingTools], event: [first_chunk, oversized]}
  - {from: [Ready, AwaitingModel, Streaming, BackingOff, Paused, ExecutingTools], event: summarized}
  - {from: Summarizing, event: [received, replied]}
  - {from: [Ready, AwaitingModel, BackingOff, Paused, ExecutingTools], event: [received, replied, overspent]}
  - {from: [Ready, BackingOff, Paused, ExecutingTools], event: failed}
  - {from: [Ready, AwaitingModel, Streaming, Summarizing, Paused, ExecutingTools], event: retry_due}
  - {from: [Ready, AwaitingModel, Streaming, Summarizing, BackingOff, ExecutingTools], event: [decided, unattended]}
  - {from: [Ready, AwaitingModel, Streaming, Summarizing, BackingOff], event: [tool_done, check_failed, amended, call_waits, call_paused, ruled]}
  - {from: [Ready, AwaitingModel, Streaming, Summarizing, BackingOff, Paused], event: [spent, counted, scored]}
  - from: [Nudged, Reprompting]   # the machine never rests in these
    event: [first_chunk, received, replied, failed, overspent, retry_due, retry_cancelled, decided,
            unattended, tool_done, check_failed, amended, call_waits, spent, scored, steer, follow_up, clear,
            switch_retry, wind_down, cancel, stop, hook_failed, deadline, recovered, ruled, counted,
            oversized, summarized, call_paused]
