# A person approves every batch, and two states have other names.
version: 1
initial: Ready
states:
  - Ready
  - AwaitingModel
  - Streaming
  - BackingOff
  - AskingAPerson
  - Working
  - Nudged
  - Reprompting
  - Terminated
transitions:
  - {from: Ready, event: next, when: [iterations_spent], to: Terminated, do: [finish_max_iterations]}
  - {from: Ready, event: next, when: [tokens_spent], to: Terminated, do: [finish_token_budget]}
  - {from: Ready, event: next, when: [time_spent], to: Terminated, do: [finish_max_duration]}
  - {from: Ready, event: next, when: [last_turn_over], to: Terminated, do: [finish_cancelled]}
  - {from: Ready, event: next, to: AwaitingModel, do: [deliver_steering, call_model]}
  - {from: AwaitingModel, event: first_chunk, to: Streaming}
  - {from: [AwaitingModel, Streaming], event: failed, when: [can_retry], to: BackingOff, do: [back_off]}
  - {from: [AwaitingModel, Streaming], event: failed, when: [context_overflowed, can_compact], to: Ready, do: [compact]}
  - {from: [AwaitingModel, Streaming], event: failed, to: Terminated, do: [finish_error]}
  - {from: BackingOff, event: retry_due, to: Ready}
  - {from: BackingOff, event: retry_cancelled, to: Terminated, do: [finish_error]}
  - {from: Streaming, event: overspent, to: Terminated, do: [finish_token_budget]}
  - {from: Streaming, event: received, do: [review_reply]}
  - {from: Streaming, event: replied, when: [model_refused], to: Terminated, do: [finish_refused]}
  - {from: Streaming, event: replied, when: [has_runnable_calls], to: AskingAPerson, do: [judge_calls, hold_calls, ask]}
  - {from: Streaming, event: replied, when: [has_calls], to: Working, do: [judge_calls, run_tools]}
  - {from: Streaming, event: replied, when: [output_cut], to: Terminated, do: [finish_truncated]}
  - {from: Streaming, event: replied, when: [asked_to_continue], to: Ready}
  - {from: Streaming, event: replied, when: [reply_unusable, not_yet_corrected], to: Nudged, do: [correct]}
  - {from: Streaming, event: replied, when: [reply_unusable], to: Terminated, do: [finish_error]}
  - {from: Streaming, event: replied, when: [steering_queued], to: Ready}
  - {from: Streaming, event: replied, when: [follow_up_queued], to: Ready, do: [deliver_follow_up]}
  - {from: Streaming, event: replied, when: [answer_invalid], to: Nudged, do: [reject_answer]}
  - {from: Streaming, event: replied, to: Terminated, do: [finish_completed]}
  - {from: AskingAPerson, event: decided, to: Working, do: [apply_decisions, run_tools]}
  - {from: Working, event: tool_done, when: [call_is_open], do: [record_result, run_tools]}
  - {from: Working, event: amended, when: [call_is_open], do: [judge_again, run_tools]}
  - {from: Working, event: spent}
  - {from: Working, event: next, when: [held_up_by_approval], to: AskingAPerson, do: [ask]}
  - {from: Working, event: next, when: [all_answered, not_yet_scored], do: [score_batch]}
  - {from: Working, event: scored, do: [note_score]}
  - {from: Working, event: next, when: [stop_due], to: Terminated, do: [finish_tool_loop]}
  - {from: Working, event: next, when: [reprompt_due], to: Reprompting, do: [reprompt]}
  - {from: Working, event: next, when: [nudge_due], to: Nudged, do: [nudge]}
  - {from: Working, event: next, when: [batch_scored], to: Ready}
  - {from: [Nudged, Reprompting], event: next, to: Ready}
  - {from: &waiting [Ready, AwaitingModel, Streaming, BackingOff, AskingAPerson, Working], event: steer, do: [queue_steering]}
  - {from: *waiting, event: follow_up, do: [queue_follow_up]}
  - {from: *waiting, event: clear, do: [clear_queues]}
  - {from: *waiting, event: switch_retry, do: [switch_retry]}
  - {from: *waiting, event: wind_down, do: [mark_last_turn]}
  - {from: *waiting, event: cancel, to: Terminated, do: [finish_cancelled]}
  - {from: *waiting, event: stop, to: Terminated, do: [finish_stopped]}
  - {from: *waiting, event: hook_failed, to: Terminated, do: [finish_error]}
  - {from: [Ready, AwaitingModel, Streaming, BackingOff, Working], event: deadline, to: Terminated, do: [finish_max_duration]}
  - {from: Ready, event: recovered, do: [begin]}
  - {from: Streaming, event: recovered, when: [reply_received], do: [review_reply]}
  - {from: [AwaitingModel, Streaming, BackingOff], event: recovered, to: Ready}
  - {from: AskingAPerson, event: recovered, do: [ask]}
  - {from: Working, event: recovered, do: [recover_calls, run_tools]}
ignored:
  - {from: [Ready, AwaitingModel, Streaming, AskingAPerson, Working], event: retry_cancelled}
  - {from: [AwaitingModel, Streaming, BackingOff, AskingAPerson, Working], event: next}
  - {from: [AskingAPerson, Working], event: [tool_done, amended]}
  - {from: AskingAPerson, event: deadline}
  - from: Terminated
    event: [next, first_chunk, received, replied, failed, overspent, retry_due, retry_cancelled, decided,
            tool_done, amended, spent, scored, steer, follow_up, clear, switch_retry, wind_down, cancel,
            stop, hook_failed, deadline, recovered]
illegal:
  - {from: [Ready, Streaming, BackingOff, AskingAPerson, Working], event: first_chunk}
  - {from: [Ready, AwaitingModel, BackingOff, AskingAPerson, Working], event: [received, replied, overspent]}
  - {from: [Ready, BackingOff, AskingAPerson, Working], event: failed}
  - {from: [Ready, AwaitingModel, Streaming, AskingAPerson, Working], event: retry_due}
  - {from: [Ready, AwaitingModel, Streaming, BackingOff, Working], event: decided}
  - {from: [Ready, AwaitingModel, Streaming, BackingOff], event: [tool_done, amended]}
  - {from: [Ready, AwaitingModel, Streaming, BackingOff, AskingAPerson], event: [spent, scored]}
  - from: [Nudged, Reprompting]
    event: [first_chunk, received, replied, failed, overspent, retry_due, retry_cancelled, decided,
            tool_done, amended, spent, scored, steer, follow_up, clear, switch_retry, wind_down, cancel,
            stop, hook_failed, deadline, recovered]
