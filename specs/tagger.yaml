# A BiLSTM-CRF that finds names, dates and amounts in Japanese news. See data/wikinews_entities.md.
version: 1
vars:
  hidden: 64
  tags: [O, B-person, I-person, B-organisation, I-organisation, B-place, I-place, B-artifact, I-artifact,
         B-date, I-date, B-time, I-time, B-money, I-money, B-percent, I-percent]

inputs:
  words: {type: ids, sequence: true, tokenize: spaces, vocabulary: {min_count: 2}}
  parts: {type: ids, sequence: true, tokenize: spaces, vocabulary: auto}  # parts of speech
  tags: {type: ids, sequence: true, classes: $tags}

layers:
  word_vectors: {op: embedding, input: words, size: 32, weight: {init: {std: 0.1}}}
  part_vectors: {op: embedding, input: parts, size: 32}
  tokens: {op: concat, input: [word_vectors, part_vectors], dropout: 0.3}
  forwards: {op: lstm, input: tokens, size: $hidden, dropout: 0.3}
  backwards: {op: lstm, input: tokens, size: $hidden, dropout: 0.3, reverse: true}
  scores: {op: fc, input: [forwards, backwards], size: {of: tags}}
  cost: {op: crf, input: scores, label: tags}
  path: {op: viterbi, input: scores}  # shares its transitions with `cost`
  entities: {op: chunk_f1, input: path, label: tags, tags: $tags}
  accuracy: {op: accuracy, input: path, label: tags}

outputs: [path]

data: {train: data/wikinews_entities.jsonl, validation: 0.1, test: 0.1}
train: {epochs: 15, batch_size: 16, optimizer: {name: adam, learning_rate: 0.01}}
