dataset_name: Questions
adapter: teacher-answers
source_path: sources/Questions
data_file: answers.jsonl
