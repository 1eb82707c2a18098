task: mlac_questions
dataset_path: json
dataset_kwargs: {data_files: {test: questions.jsonl}}
test_split: test
fewshot_split: test
num_fewshot: 2
output_type: generate_until
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_target: answer
generation_kwargs: {until: ["\n", "Question:"], do_sample: false, max_gen_toks: 12}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true, ignore_case: true, regexes_to_ignore: ["^ "]}]
