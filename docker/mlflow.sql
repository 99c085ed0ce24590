-- MLflow's table names collide with Headway's, so it uses a separate database.
CREATE DATABASE mlflow;
