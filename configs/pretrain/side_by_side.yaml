# Give this after mini.yaml. It trains a model for each objective, in one process.
model:
  init_args:
    members:
      - {name: mlm_ps, objective: mlm_ps}
      - {name: mlm, objective: mlm}
      - {name: ps, objective: ps}
      - {name: si_fr, objective: si_fr}
      - {name: si_pr_ms, objective: si_pr_ms}
      - {name: si_pr_t5, objective: si_pr_t5}
      - {name: mix_1_1, objective: {si_fr: 1, si_pr_t5: 1}}
