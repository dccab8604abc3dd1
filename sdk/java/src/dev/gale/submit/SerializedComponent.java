package dev.gale.submit;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectStreamClass;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import org.apache.storm.topology.CheckpointTupleForwarder;
import org.apache.storm.topology.IComponent;
import org.apache.storm.topology.StatefulBoltExecutor;
import org.apache.storm.utils.Utils;

/** A serialized spout or bolt, and the classes of all objects in it, the outermost first. */
record SerializedComponent(byte[] bytes, List<Class<?>> classes) {
    static SerializedComponent read(byte[] bytes) throws IOException, ClassNotFoundException {
        List<Class<?>> classes = new ArrayList<>();
        try (ObjectInputStream input = new ObjectInputStream(new ByteArrayInputStream(bytes)) {
            @Override
            protected Class<?> resolveClass(ObjectStreamClass description) throws IOException, ClassNotFoundException {
                Class<?> type = super.resolveClass(description);
                classes.add(type);
                return type;
            }
        }) {
            input.readObject();
        }
        return new SerializedComponent(bytes, classes);
    }

    /** Returns a serialized object in the encoding of a manifest. */
    static String encode(byte[] bytes) {
        return Base64.getEncoder().encodeToString(Utils.gzip(bytes));
    }

    boolean isStateful() {
        return classes.get(0) == StatefulBoltExecutor.class;
    }

    boolean containsClass(String namePrefix) {
        return classes.stream().anyMatch(type -> type.getName().startsWith(namePrefix));
    }

    /** Returns the name of the class that was given to the builder, which may have wrapped it in its own. */
    String findUserClass() {
        return classes.stream()
                .filter(type -> IComponent.class.isAssignableFrom(type) && !Modifier.isAbstract(type.getModifiers()))
                .filter(type -> type.getPackage() != CheckpointTupleForwarder.class.getPackage())
                .findFirst()
                .orElse(classes.get(0))
                .getName();
    }
}
