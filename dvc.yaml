# The same in every project: to change what runs, edit params.yaml.
#
# `plan` writes each stage's resolved settings and a hash of the code that it uses. A stage depends
# on its own plan file, and so reruns only when an edit touches it.

vars:
  - {generated: {}, datasets: {}, experiments: {}, followups: {}}

params:
  - params.yaml

stages:
  plan:
    cmd: pointflow plan
    always_changed: true
    outs:
      - plan: {cache: false}

  generate:
    foreach: ${generated}
    do:
      cmd: pointflow generate ${key}
      deps:
        - plan/generate/${key}.json
      outs:
        - data/raw/${key}

  ingest:
    foreach: ${datasets}
    do:
      cmd: pointflow ingest ${key}
      deps:
        - plan/ingest/${key}.json
        - ${item.path}
      outs:
        - data/shards/${key}

  train:
    foreach: ${experiments}
    do:
      cmd: pointflow train ${key}
      deps:
        - plan/train/${key}.json
        - data/shards/${item.dataset}
      outs:
        - runs/${key}/model

  evaluate:
    foreach: ${experiments}
    do: &evaluate
      cmd: pointflow evaluate ${key}
      deps:
        - plan/evaluate/${key}.json
        - data/shards/${item.dataset}
        - runs/${key}/model
      outs:
        - runs/${key}/results.json
        - runs/${key}/exhibits.json
      metrics:
        - runs/${key}/metrics.json
      plots:
        - runs/${key}/curves.csv: {x: epoch, y: loss}
        - runs/${key}/figures

  train-followup:
    foreach: ${followups}
    do:
      cmd: pointflow train ${key}
      deps:
        - plan/train/${key}.json
        - data/shards/${item.dataset}
        - runs/${item.from}/model
      outs:
        - runs/${key}/model

  evaluate-followup:
    foreach: ${followups}
    do: *evaluate

  compare:
    cmd: pointflow compare
    deps:
      - plan/compare.json
      - runs
    outs:
      - reports
