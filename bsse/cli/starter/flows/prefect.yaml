# The jobs of conf/ as deployments on the work pool "bsse"; flows/deploy.sh applies this file.
# The pool's workers need bsse installed, and this project at the same path.
name: bsse
build:
  - bsse.flows.deploy.describe_jobs:  # Reads each job's path and schedule from conf/.
      id: jobs
pull: []

definitions:
  # No concurrency_limit: writers of one index take turns by themselves, and a limit's lease ends
  # the run if the server restarts.
  job: &job
    entrypoint: bsse.flows.pipeline.run_job
    work_pool:
      name: bsse

deployments:
  - <<: *job
    name: rebuild
    tags: ["{{ jobs.rebuild.tag }}"]
    parameters:
      job: "{{ jobs.rebuild.path }}"
    schedules:  # Prefect fills in no interval from a template; write one here as a number.
      - cron: "{{ jobs.rebuild.schedule.cron }}"
        timezone: "{{ jobs.rebuild.schedule.timezone }}"
  - <<: *job
    name: append
    tags: ["{{ jobs.append.tag }}"]
    parameters:
      job: "{{ jobs.append.path }}"
    schedules:
      - cron: "{{ jobs.append.schedule.cron }}"
        timezone: "{{ jobs.append.schedule.timezone }}"
